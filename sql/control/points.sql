-- Grain: one row per point that is registered or has been seen.
-- Meaning: what the registry says about it now, and what has been heard from it. data_type is NULL until a row types it.
-- Kind: view
-- Column unit: The unit that it sends in now. Its figures are in data_unit.
-- Column readings: How many readings it has in force.
WITH setting AS (
    SELECT DISTINCT ON (building, meter, funcid) *
    FROM point_settings
    ORDER BY coalesce(time_begin > lake_clock(), false), time_begin DESC NULLS LAST
)
SELECT
    building, meter, funcid, data_type, name, unit, fjd_unit, data_unit, area, description,
    coalesce(setting.collect_cycle, activity.collect_cycle) AS collect_cycle,
    multiplier, rollover, max_rate, pulse, stamp, time_begin, time_end, listed,
    first_time, last_time, coalesce(readings, 0) AS readings, stale_after, extra
FROM point_activity AS activity
FULL JOIN setting USING (building, meter, funcid);
