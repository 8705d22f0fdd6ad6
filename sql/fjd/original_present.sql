-- Grain: one row per point that has a reading.
-- Meaning: its latest reading, as sent.
-- Kind: view
-- Column text: The latest text, for a text point.
-- Column stale: Whether more than two collect cycles had passed at the lake's clock. A pulse point never is.
SELECT
    building, meter, funcid, activity.last_time AS receivetime, last_value AS data, last_text AS text,
    CAST(timezone(lake_zone(), receivetime) AS DATE) AS day, timezone(lake_zone(), receivetime) AS local_time,
    coalesce(seconds_between(receivetime, lake_clock()) > fresh_seconds(pulse, points.collect_cycle), false) AS stale
FROM point_activity AS activity
JOIN points USING (building, meter, funcid);
