-- Grain: one row per point that has a reading.
-- Meaning: its latest reading, as sent, and whether the point is still reporting.
-- Kind: view
-- Column text: The latest text, for a text point.
-- Column stale: Whether it is offline: its last report was empty, or is older at the lake's clock than its stale_after, or else two collect cycles. A pulse point needs the empty report.
-- Column heard_at: When its last message arrived. A later reading that came in a file counts from its own time.
-- Column reported_empty: Whether that message had no value.
WITH heard AS (
    SELECT
        building, meter, funcid, last_time, last_value, last_text,
        coalesce(last_time <= greatest(newest_time, arrived_at), false) AS by_message,
        CASE WHEN by_message THEN arrived_at ELSE last_time END AS heard_at,
        by_message AND is_empty AS reported_empty
    FROM point_activity
    LEFT JOIN point_reports USING (building, meter, funcid)
)
SELECT
    building, meter, funcid, heard.last_time AS receivetime, last_value AS data, last_text AS text,
    CAST(timezone(lake_zone(), receivetime) AS DATE) AS day, timezone(lake_zone(), receivetime) AS local_time,
    reported_empty
    OR coalesce(seconds_between(heard_at, lake_clock()) > online_seconds(stale_after, pulse, points.collect_cycle), false) AS stale,
    heard_at, reported_empty
FROM heard
JOIN points USING (building, meter, funcid);
