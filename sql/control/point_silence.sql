-- Grain: one row per point that is expected to send and has stopped, or is listed and was never heard.
-- Meaning: silent points at the lake's clock. Silence begins after a day, or one and a half collect cycles if that is longer.
-- Kind: view
-- Shared: yes
-- Column last_day: The day of its last reading; NULL if it was never heard.
-- Column others_go_on: Whether it had been silent for that long at the lake's newest reading.
WITH duty AS (
    SELECT
        building, meter, funcid, max(last_time) AS last_heard,
        min(expected_from) AS since,
        max(least(time_end, lake_clock())) AS until,
        -- One reading shows no cycle, and may be a monthly meter's first.
        greatest(86400, coalesce(arg_max(gap_cycles() * cycle + last_lasts, least(time_end, lake_clock())), gap_cycles() * 31 * 86400))
            AS allowed_seconds
    FROM point_duty
    WHERE is_latest AND threshold > 0 AND expected_from < least(time_end, lake_clock())
    GROUP BY ALL
)
SELECT
    building, meter, funcid, CAST(timezone(lake_zone(), last_heard) AS DATE) AS last_day,
    coalesce(seconds_between(greatest(last_heard, since), newest) >= CASE WHEN last_heard IS NULL THEN 0 ELSE allowed_seconds END, false)
        AS others_go_on
FROM duty, (SELECT least(max(last_time), lake_clock()) AS newest FROM building_spans)
WHERE last_heard IS NULL OR seconds_between(greatest(last_heard, since), until) >= allowed_seconds;
