-- Grain: one row per row of point_settings and stretch of point_spans, for the points that send on a cycle.
-- Meaning: from when each point is expected to send, and when it did. A listed point that was never heard has a row too.
-- Kind: view
-- Shared: yes
-- Column cycle: Seconds between readings, as declared or else as last seen.
-- Column threshold: The point's min_completeness, or else the project's.
-- Column is_latest: Whether this is the point's last stretch, after which it is still expected.
-- Column last_lasts: The seconds that the last reading stands for after its stamp, as a bill does that is dated at its start.
-- Column expected_from: The stretch's start; for a listed point's last stretch, its building's if that is earlier.
-- Column heard_from: Where the time that the stretch's readings stand for begins.
-- Column heard_until: Where it ends.
WITH span AS MATERIALIZED (
    SELECT *, last_time = max(last_time) OVER (PARTITION BY building, meter, funcid) AS is_latest FROM point_spans
),
building_start AS MATERIALIZED (FROM building_starts),
duty AS (
    SELECT
        building, meter, funcid, time_begin, time_end, first_time, last_time,
        coalesce(setting.collect_cycle, span.collect_cycle) AS cycle,
        coalesce(min_completeness, lake_threshold()) AS threshold,
        coalesce(span.is_latest, true) AS is_latest,
        CASE
            WHEN listed AND coalesce(span.is_latest, true) THEN least(first_time, coalesce(building_first, lake_first))
            ELSE first_time
        END AS start_time,
        CASE WHEN stamp = 'end' THEN coalesce(cycle, 0) * 1000000::BIGINT ELSE 0 END AS lead_us,
        CASE WHEN type_is_interval(data_type) AND stamp IS DISTINCT FROM 'end' THEN coalesce(cycle, 0) ELSE 0 END AS last_lasts,
        (stamp IS DISTINCT FROM 'end')::INT AS last_instant_us
    FROM point_settings AS setting
    LEFT JOIN span USING (building, meter, funcid)
    LEFT JOIN building_start USING (building)
    CROSS JOIN (SELECT min(building_first) AS lake_first FROM building_start WHERE is_current)
    WHERE type_is_numeric(data_type) AND NOT pulse
)
SELECT
    building, meter, funcid, time_begin, time_end, first_time, last_time, cycle, threshold, is_latest, last_lasts,
    make_timestamptz(greatest(epoch_us(time_begin), epoch_us(start_time) - lead_us)) AS expected_from,
    make_timestamptz(epoch_us(first_time) - lead_us) AS heard_from,
    make_timestamptz(epoch_us(last_time) + last_instant_us) AS heard_until
FROM duty
WHERE start_time IS NOT NULL;
