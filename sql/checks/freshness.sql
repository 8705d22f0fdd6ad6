-- Check: where the project sets fresh_within, its newest reading is no older than that.
-- Layer: original
-- When: the clock moves
SELECT timezone(lake_zone(), max(last_time)) AS newest_reading
FROM point_activity
HAVING lake_fresh_seconds() > 0 AND coalesce(seconds_between(max(last_time), lake_clock()) > lake_fresh_seconds(), true);
