-- The `new_` tables hold one batch, until usage_batch.sql moves it on.

CREATE TABLE new_responses (
    thread_id VARCHAR, run_id VARCHAR, seq BIGINT, user_id VARCHAR, created_at TIMESTAMP,
    model VARCHAR, caller VARCHAR,
    input_tokens BIGINT, output_tokens BIGINT, total_tokens BIGINT, cache_read_tokens BIGINT,
    latency_ms DOUBLE, call_index BIGINT
);
CREATE TABLE responses AS SELECT *, created_at::DATE AS day FROM new_responses;

CREATE TABLE requests (
    thread_id VARCHAR, run_id VARCHAR, seq BIGINT, user_id VARCHAR, created_at TIMESTAMP,
    tool_call_id VARCHAR, tool VARCHAR
);

-- `source` is 'message' for a tool's own message, 'trace' for a tool that raised or gave a plain value,
-- and 'node' for a message that the graph's code wrote.
CREATE TABLE new_results (
    thread_id VARCHAR, run_id VARCHAR, seq BIGINT, user_id VARCHAR, created_at TIMESTAMP,
    tool VARCHAR, tool_call_id VARCHAR, is_error BOOLEAN, error_type VARCHAR, latency_ms DOUBLE, source VARCHAR
);
CREATE TABLE results AS SELECT *, false AS latency_is_estimate, created_at::DATE AS day FROM new_results;

CREATE TABLE new_deletions (thread_id VARCHAR, run_id VARCHAR, seq BIGINT);

CREATE VIEW model_calls AS SELECT * EXCLUDE (call_index) FROM responses;

CREATE VIEW token_usage AS
SELECT
    day, model, caller, user_id, count(*) AS calls,
    sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
    sum(total_tokens)::BIGINT AS total_tokens, sum(cache_read_tokens)::BIGINT AS cache_read_tokens
FROM responses GROUP BY ALL;

CREATE VIEW tokens_by_model AS
SELECT model, count(*) AS calls, sum(COLUMNS('.+_tokens'))::BIGINT AS "\0"
FROM responses GROUP BY model;

CREATE VIEW tokens_by_caller AS
SELECT caller, count(*) AS calls, sum(COLUMNS('.+_tokens'))::BIGINT AS "\0"
FROM responses GROUP BY caller;

CREATE VIEW tokens_by_user AS
SELECT user_id, count(*) AS calls, sum(COLUMNS('.+_tokens'))::BIGINT AS "\0"
FROM responses GROUP BY user_id;

CREATE VIEW tokens_by_day AS
SELECT day, count(*) AS calls, sum(COLUMNS('.+_tokens'))::BIGINT AS "\0"
FROM responses GROUP BY day;

CREATE VIEW tool_calls AS SELECT * EXCLUDE (source) FROM results;

CREATE VIEW tool_stats AS
SELECT tool, calls, errors, errors / calls AS error_rate, avg_ms, ms[1] AS p50_ms, ms[2] AS p95_ms, max_ms
FROM (
    SELECT
        tool, count(*) AS calls, count(*) FILTER (is_error) AS errors, avg(latency_ms) AS avg_ms,
        quantile_cont(latency_ms, [0.5, 0.95]) AS ms, max(latency_ms) AS max_ms
    FROM results GROUP BY tool
);
