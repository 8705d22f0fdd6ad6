-- Check: the newest reading is no older than fresh_within. Where that is not set, the lake as a whole has not gone silent.
-- Layer: original
-- When: the clock moves
-- Remedy: load the newer readings, or look at what sends them; old data needs nothing
WITH lake AS (
    SELECT max(last_time) AS newest, seconds_between(newest, lake_clock()) AS age FROM building_spans
),
stopped AS (
    SELECT CAST(sum(points) AS BIGINT) AS points, min(example) AS example FROM stopped_points
)
SELECT
    if(newest IS NULL, 'never_heard', 'not_heard_since') AS _code,
    [
        strftime(timezone(lake_zone(), newest), '%Y-%m-%d %H:%M'),
        CASE points WHEN 0 THEN '' WHEN 1 THEN ' from ' || example ELSE format(' from {} and {:,} more', example, points - 1) END
    ] AS _facts,
    worded(_code, _facts) AS detail
FROM lake, stopped
WHERE CASE WHEN lake_fresh_seconds() > 0 THEN coalesce(age > lake_fresh_seconds(), true) ELSE points > 0 AND age >= 86400 END;
