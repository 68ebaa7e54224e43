"""The promises, checked against the counted events themselves.

Nothing here uses the rules that writers decide by or the state that replay folds, so a mistake in
either shows up. Each query gives a thread, partition, seq, run and message.
"""

from threadlog.projections.audit.ledger import rows_of
from threadlog.projections.audit.report import Finding, Report
from threadlog.projections.database import Database

_STILL = 2**63 - 1

_VIEWS = f"""
CREATE VIEW ledger.statuses AS
SELECT *, coalesce(status IN ('pending', 'running'), false) AS is_active,
    IF(kind = 'run.admitted', NULL, lag(status) OVER run) AS status_before,
    coalesce(lag(status) OVER run IN ('pending', 'running'), false) AS was_active,
    lag(status) OVER run IS NOT NULL AS existed
FROM ledger.events WHERE status IS NOT NULL OR kind = 'run.deleted'
WINDOW run AS (PARTITION BY thread_id, run_id ORDER BY seq);

CREATE VIEW ledger.epochs AS
SELECT thread_id, run_id, seq, commit_seq, writer, kind,
    lead(seq) OVER turns AS next_seq, lead(kind) OVER turns AS next_kind,
    lead(writer) OVER turns AS next_writer
FROM ledger.events WHERE kind IN ('run.admitted', 'lease.taken_over', 'lease.released', 'run.deleted')
WINDOW turns AS (PARTITION BY thread_id, run_id ORDER BY seq);

-- Each write under an epoch, with the epoch that stood before its group.
CREATE VIEW ledger.fenced AS
SELECT write.*, held.seq AS held_seq, held.kind AS held_kind, held.writer AS held_writer
FROM (FROM ledger.events WHERE epoch != 0) AS write
ASOF LEFT JOIN (
    FROM ledger.epochs QUALIFY seq = max(seq) OVER (PARTITION BY thread_id, run_id, commit_seq)
) AS held ON write.thread_id = held.thread_id AND write.run_id = held.run_id
    AND write.commit_seq > held.commit_seq;

-- Each success, with the receipt that stood then: the run's first that had not been deleted.
CREATE VIEW ledger.successes AS
SELECT success.thread_id, success.partition, success.seq, success.run_id, success.waived,
    arg_min(receipt.satisfied, receipt.seq) FILTER (
        receipt.seq < success.seq AND coalesce(deletion.seq > success.seq, true)
    ) AS satisfied
FROM ledger.statuses AS success
LEFT JOIN (FROM ledger.events WHERE kind = 'delivery.recorded') AS receipt USING (thread_id, run_id)
LEFT JOIN ledger.deletions AS deletion
    ON deletion.thread_id = receipt.thread_id AND deletion.deleted_seq = receipt.seq
WHERE success.status = 'success' AND success.status_before IS DISTINCT FROM 'success'
GROUP BY ALL;

-- A run holds its key until it is revised or deleted.
CREATE VIEW ledger.holdings AS
FROM (
    SELECT *, lead(seq, 1, {_STILL}) OVER (PARTITION BY thread_id, run_id ORDER BY seq) AS until
    FROM ledger.events WHERE kind IN ('run.admitted', 'run.revised', 'run.deleted')
) WHERE key IS NOT NULL;
"""

_PLACE = "SELECT thread_id, partition, seq, run_id"
_EARLIER = "ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"

_VIOLATIONS = {
    "order": [
        f"""{_PLACE}, concat('its writer had already read offset ', basis - 1, ', so it is out of place')
        FROM ledger.events WHERE basis >= seq""",
        f"""{_PLACE}, 'its writer sent it before another record that counts ahead of it' FROM ledger.events
        QUALIFY number < max(number) OVER (PARTITION BY thread_id, writer {_EARLIER})""",
        f"""{_PLACE}, 'it counts, though its writer had not seen the decision before it' FROM ledger.events
        QUALIFY role != 'erasure' AND basis < max(IF(role = 'data', 0, commit_seq)) OVER (
            PARTITION BY thread_id ORDER BY commit_seq RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )""",
        f"""{_PLACE}, IF(existed, 'the run is admitted a second time', 'the run was never admitted')
        FROM ledger.statuses WHERE existed = (kind = 'run.admitted')""",
        f"""{_PLACE}, concat('the run had ended as ', status_before, ' and became ', status)
        FROM ledger.statuses
        WHERE NOT was_active AND status != status_before AND (is_active OR status_before != 'interrupted')""",
    ],
    "one_active_run": [
        f"""{_PLACE}, 'the run became active while another run of the thread was' FROM ledger.statuses
        QUALIFY is_active AND NOT was_active
            AND sum(is_active::INT - was_active::INT) OVER (PARTITION BY thread_id ORDER BY seq) > 1""",
    ],
    "one_owner": [
        f"""{_PLACE}, concat(kind, ' counts under epoch ', epoch, ', which ',
            IF(held_seq > epoch, concat('ended no later than offset ', held_seq - 1), 'the run never had'))
        FROM ledger.fenced WHERE held_seq IS DISTINCT FROM epoch OR held_kind = 'run.deleted'""",
        # Anyone may cancel, delete or resolve, and a newer run may interrupt. All else is the owner's.
        # Importing a run does not make a handle its owner.
        """SELECT write.thread_id, write.partition, write.seq, write.run_id,
            concat(write.kind, ' counts, though its writer lost the run at offset ', held.next_seq - 1)
        FROM (
            FROM ledger.events WHERE epoch = 0 AND status IS DISTINCT FROM 'interrupted' AND kind IN (
                'journal.entry', 'delivery.recorded', 'checkpoint.saved', 'checkpoint.writes', 'run.usage',
                'run.status', 'run.finalizing', 'lease.renewed', 'effect.intended'
            )
        ) AS write
        ASOF JOIN ledger.epochs AS held ON write.thread_id = held.thread_id AND write.run_id = held.run_id
            AND write.writer = held.writer AND write.seq > held.seq
        WHERE held.kind IN ('run.admitted', 'lease.taken_over') AND held.next_kind = 'lease.taken_over'
            AND held.next_seq < write.seq AND (held.thread_id, held.commit_seq) NOT IN (
                SELECT (thread_id, commit_seq) FROM ledger.events WHERE kind = 'run.imported'
            )""",
    ],
    "one_run_per_key": [
        # Partitions have no common order, so across threads only runs that still hold a key can clash.
        f"""{_PLACE}, 'another run holds the same idempotency key' FROM ledger.holdings
        QUALIFY seq < max(until) OVER (PARTITION BY thread_id, key {_EARLIER})
            OR until = {_STILL} AND min(thread_id) OVER (PARTITION BY key, until)
                != max(thread_id) OVER (PARTITION BY key, until)""",
    ],
    "receipt": [
        f"""{_PLACE}, concat('the run became a success ',
            IF(satisfied IS NULL, 'with no receipt before it', 'though its receipt is not satisfied'))
        FROM ledger.successes WHERE NOT waived AND satisfied IS NOT TRUE""",
    ],
}

_NOTES = {
    "unproven": [
        f"""{_PLACE}, 'the run was allowed to succeed without a satisfied receipt'
        FROM ledger.successes WHERE waived AND satisfied IS NOT TRUE""",
    ],
    # A tool may open a handle of its own inside a run, and that handle writes under the run's epoch.
    "second_writer": [
        f"""{_PLACE}, 'a handle other than the one that won the run wrote under its epoch'
        FROM ledger.fenced WHERE held_seq = epoch AND held_writer != writer
        QUALIFY seq = min(seq) OVER (PARTITION BY thread_id, epoch, writer)""",
    ],
}


def check_promises(database: Database, report: Report) -> None:
    """The database must hold the ledger."""
    database.query(_VIEWS)
    [(report.checked["events"],)] = database.query("SELECT count(*) FROM ledger.events")
    for checks, found in ((_VIOLATIONS, report.findings), (_NOTES, report.notes)):
        for check, queries in checks.items():
            query = " UNION ALL ".join(f"({query})" for query in queries) + " ORDER BY 2, 3"
            for thread_id, partition, seq, run_id, message in rows_of(database, f"FROM ({query})"):
                if not report.is_erased(thread_id, seq):
                    found.add(Finding(check, message, thread_id, partition, seq, run_id))
