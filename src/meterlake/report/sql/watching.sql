-- What `concerns.sql` needs for one period.

CREATE TEMP TABLE watched_gap AS
SELECT id, building, time, time_end, amount FROM fjd_gaps JOIN point USING (building, meter, funcid)
WHERE time < watched_until() AND time_end > period_begin();

-- Three or more points of a building that lack readings for the same hours have one cause.
CREATE TEMP TABLE outage AS
SELECT building, kind, min(since) AS since, max(until) AS until, concat_ws(' ', building, kind, min(since), max(until)) AS cause
FROM (
    SELECT building, 'gap' AS kind, greatest(time, period_begin()) AS since, least(time_end, watched_until()) AS until FROM watched_gap
    UNION ALL
    SELECT silence.building, 'silent', greatest(last_time, period_begin()), least(watched_until(), lake_clock())
    FROM silence JOIN subject USING (id)
)
GROUP BY building, kind, epoch_us(since) // 3600000000, epoch_us(until) // 3600000000
HAVING count(*) >= 3;

CREATE TEMP TABLE troubled AS
SELECT id FROM watched_gap UNION SELECT id FROM silence UNION SELECT id FROM shortfall
UNION SELECT id FROM episode UNION SELECT id FROM odd_step UNION SELECT id FROM finding;
