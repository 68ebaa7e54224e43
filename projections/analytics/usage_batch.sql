INSERT INTO responses SELECT *, created_at::DATE FROM new_responses;

-- DeerFlow journals each candidate of a call, and sometimes a call twice. Only the first is timed.
DELETE FROM responses AS copy USING (
    SELECT again.thread_id, again.seq
    FROM responses AS first JOIN new_responses AS again USING (thread_id, run_id, call_index)
    WHERE again.latency_ms IS NULL AND first.seq < again.seq AND first.total_tokens = again.total_tokens
) AS repeated
WHERE copy.thread_id = repeated.thread_id AND copy.seq = repeated.seq;

INSERT INTO results SELECT *, false, created_at::DATE FROM new_results WHERE source = 'trace';

INSERT INTO results BY NAME
WITH asked AS (
    SELECT
        thread_id, answer.seq,
        arg_max({'seq': request.seq, 'run_id': request.run_id, 'tool': request.tool, 'at': request.created_at},
                request.seq) AS request
    FROM requests AS request JOIN new_results AS answer USING (thread_id, tool_call_id)
    WHERE request.seq < answer.seq AND (answer.latency_ms IS NULL OR answer.tool IS NULL)
    GROUP BY thread_id, answer.seq
), answers AS (
    SELECT
        answer.* REPLACE (coalesce(answer.tool, request.tool, 'unknown') AS tool), request.seq AS asked_seq,
        IF(request.run_id = answer.run_id AND request."at" <= answer.created_at,
           (epoch_us(answer.created_at) - epoch_us(request."at")) / 1000, NULL) AS waited_ms
    FROM new_results AS answer LEFT JOIN asked USING (thread_id, seq)
    WHERE source != 'trace'
), traced AS (
    -- A node that runs a tool and then words the answer itself has made one call, not two.
    SELECT thread_id, answer.seq
    FROM results AS trace JOIN answers AS answer USING (thread_id, run_id, tool)
    WHERE answer.source = 'node' AND trace.source = 'trace' AND trace.seq BETWEEN asked_seq AND answer.seq
)
SELECT
    * EXCLUDE (asked_seq, waited_ms) REPLACE (coalesce(latency_ms, waited_ms) AS latency_ms),
    answers.latency_ms IS NULL AND waited_ms IS NOT NULL AS latency_is_estimate, created_at::DATE AS day
FROM answers ANTI JOIN traced USING (thread_id, seq);

DELETE FROM responses AS kept USING new_deletions AS run
WHERE kept.thread_id = run.thread_id AND kept.run_id = run.run_id AND kept.seq < run.seq;
DELETE FROM requests AS kept USING new_deletions AS run
WHERE kept.thread_id = run.thread_id AND kept.run_id = run.run_id AND kept.seq < run.seq;
DELETE FROM results AS kept USING new_deletions AS run
WHERE kept.thread_id = run.thread_id AND kept.run_id = run.run_id AND kept.seq < run.seq;

DELETE FROM new_responses;
DELETE FROM new_results;
DELETE FROM new_deletions;
