-- The tables that SQL users see, over those that replay fills. Times are UTC.

-- Unions go two at a time. DuckDB 1.5 rewords a longer one on saving it, and `verify` compares views by text.
CREATE VIEW replay.facts AS
SELECT thread_id, partition, seq, commit_seq, kind, run_id, "at", size FROM replay.journal
UNION ALL FROM (
    SELECT thread_id, partition, seq, commit_seq, kind, run_id, "at", size FROM replay.checkpoints
    UNION ALL SELECT thread_id, partition, seq, commit_seq, kind, run_id, "at", size FROM replay.other_facts
);

CREATE VIEW facts AS
SELECT * REPLACE (make_timestamp("at") AS "at") FROM replay.facts
WHERE NOT starts_with(thread_id, '@threadlog/');

CREATE VIEW runs AS
SELECT
    run_id, thread_id, assistant_id, user_id, status, operation_kind, idempotency_key, model_name,
    multitask_strategy, TRY_CAST(metadata AS JSON) AS metadata, TRY_CAST(kwargs AS JSON) AS kwargs,
    metadata AS metadata_json, kwargs AS kwargs_json,
    error, stop_reason, message_count, first_human_message, last_ai_message,
    total_input_tokens, total_output_tokens, total_tokens, llm_call_count,
    lead_agent_tokens, subagent_tokens, middleware_tokens,
    TRY_CAST(token_usage_by_model AS JSON) AS token_usage_by_model,
    follow_up_to_run_id, owner_worker_id, make_timestamp(lease_expires_at) AS lease_expires_at,
    cancel_action, make_timestamp(cancel_requested_at) AS cancel_requested_at,
    make_timestamp(created_at) AS created_at, make_timestamp(updated_at) AS updated_at,
    make_timestamp(started_at) AS started_at, make_timestamp(finished_at) AS finished_at,
    takeovers
FROM replay.runs;

CREATE VIEW run_transitions AS
SELECT
    thread_id, run_id, seq, kind, make_timestamp("at") AS "at",
    from_status, to_status, owner_worker_id, error, stop_reason AS reason
FROM replay.transitions;

CREATE VIEW checkpoints AS
SELECT
    thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, run_id, seq,
    make_timestamp("at") AS created_at, size
FROM replay.checkpoints ANTI JOIN replay.hidden USING (thread_id, seq)
WHERE NOT is_writes AND NOT pruned
QUALIFY seq = max(seq) OVER (PARTITION BY thread_id, checkpoint_ns, checkpoint_id);

-- A failed run that owed no file has a satisfied receipt, yet it delivered nothing.
-- One that stopped to ask a person has not failed.
CREATE VIEW deliveries AS
SELECT
    thread_id, run_id, run.user_id,
    CASE
        WHEN receipt.seq IS NULL THEN IF(run.status IN ('pending', 'running'), 'pending', 'unproven')
        WHEN NOT receipt.satisfied THEN 'undelivered'
        WHEN run.status IN ('error', 'timeout', 'interrupted') AND receipt.presented = '[]'
            AND run.stop_reason IS DISTINCT FROM 'awaiting_input'
            THEN 'undelivered'
        ELSE 'delivered'
    END AS status,
    run.status AS run_status,
    json_extract_string(coalesce(receipt.produced, '[]'), '$[*].path') AS produced,
    from_json(coalesce(receipt.presented, '[]'), '["VARCHAR"]') AS presented,
    from_json(coalesce(receipt.produced, '[]'), '[{"path": "VARCHAR", "size": "BIGINT", "sha256": "VARCHAR"}]')
        AS files,
    receipt.satisfied, receipt.outcome, receipt.seq AS receipt_seq,
    make_timestamp(receipt.recorded_at) AS recorded_at, make_timestamp(run.created_at) AS created_at
FROM replay.runs AS run LEFT JOIN replay.receipts AS receipt USING (thread_id, run_id)
WHERE run.operation_kind = 'run';

CREATE VIEW effects AS
SELECT
    thread_id, run_id, key, name, state, safe_to_retry, compensable, undoes, intent_seq AS seq,
    make_timestamp(intended_at) AS intended_at, make_timestamp(settled_at) AS settled_at, resolved_by
FROM replay.effects;

CREATE VIEW set_aside AS SELECT partition, seq, thread_id, reason FROM replay.set_aside;

CREATE VIEW run_durations AS
SELECT
    run_id, thread_id, assistant_id, user_id, status, stop_reason, takeovers,
    make_timestamp(created_at) AS created_at, make_timestamp(created_at)::DATE AS day,
    -- Clocks of different machines can put an end before its start.
    IF(started_at < created_at, 0, (started_at - created_at) / 1000) AS queued_ms,
    CASE
        WHEN status IN ('pending', 'running') OR finished_at IS NULL THEN NULL
        ELSE greatest(finished_at - coalesce(started_at, created_at), 0) / 1000
    END AS duration_ms
FROM (FROM replay.runs WHERE operation_kind = 'run');

CREATE VIEW run_outcomes AS
SELECT
    assistant_id, status, count(*) AS runs, count(*) / sum(count(*)) OVER (PARTITION BY assistant_id) AS share,
    avg(duration_ms) AS avg_ms, quantile_cont(duration_ms, 0.5) AS p50_ms,
    quantile_cont(duration_ms, 0.95) AS p95_ms, max(duration_ms) AS max_ms
FROM run_durations GROUP BY assistant_id, status;

CREATE VIEW delivery_rate AS
SELECT *, delivered / nullif(runs - pending, 0) AS rate
FROM (
    SELECT
        created_at::DATE AS day, count(*) AS runs,
        count(*) FILTER (status = 'delivered') AS delivered,
        count(*) FILTER (status = 'undelivered') AS undelivered,
        count(*) FILTER (status = 'unproven') AS unproven,
        count(*) FILTER (status = 'pending') AS pending
    FROM deliveries GROUP BY day
);

-- Like `runs.takeovers`, it leaves out runs that their owner had handed over.
CREATE VIEW takeovers AS
SELECT
    thread_id, run_id, change.seq, make_timestamp(change."at") AS "at",
    lag(change.owner_worker_id) OVER history AS from_worker_id, change.owner_worker_id AS to_worker_id,
    run.assistant_id, run.user_id, run.status AS run_status
FROM replay.transitions AS change JOIN replay.runs AS run USING (thread_id, run_id)
WHERE run.takeovers > 0 AND change.seq >= run.admitted_seq
WINDOW history AS (PARTITION BY thread_id, run_id ORDER BY change.seq)
QUALIFY kind = 'lease.taken_over' AND 'lease.released' IS DISTINCT FROM
    lag(IF(starts_with(kind, 'lease.'), kind, NULL) IGNORE NULLS) OVER history;

-- Deleted events still take room in the log, so they have a column of their own.
CREATE VIEW thread_storage AS
SELECT
    thread_id, count(*) FILTER (part != 'deleted') AS events,
    sum(IF(part = 'journal', size, 0))::BIGINT AS journal_bytes,
    sum(IF(part = 'checkpoints', size, 0))::BIGINT AS checkpoint_bytes,
    sum(IF(part = 'other', size, 0))::BIGINT AS other_bytes,
    sum(IF(part = 'deleted', size, 0))::BIGINT AS deleted_bytes,
    sum(size)::BIGINT AS total_bytes, make_timestamp(max("at")) AS last_written_at
FROM (
    SELECT thread_id, size, "at", IF(hidden.seq IS NULL, part, 'deleted') AS part
    FROM (
        SELECT thread_id, seq, size, "at", 'journal' AS part FROM replay.journal
        UNION ALL FROM (
            SELECT thread_id, seq, size, "at", 'checkpoints' FROM replay.checkpoints
            UNION ALL SELECT thread_id, seq, size, "at", 'other' FROM replay.other_facts
        )
    ) LEFT JOIN (SELECT DISTINCT thread_id, seq FROM replay.hidden) AS hidden USING (thread_id, seq)
)
WHERE NOT starts_with(thread_id, '@threadlog/')
GROUP BY thread_id;

-- One row for each version of a derived projection. It changes in the transaction that changes the rows.
CREATE TABLE replay.builds (schema_name VARCHAR, state VARCHAR);
