-- Grain: one row per slot of the base grid that has a value, for each point that is stored by the hour or the day.
-- Meaning: an even part of the time that its stored slot covers. A dial moves in a line, and is unknown after a
--   rollover, reset or swap.
WITH stored AS (
    SELECT *, '1h' AS grid FROM fjd_stored_1h
    UNION ALL
    SELECT *, '1d' FROM fjd_stored_1d
),
period AS (
    SELECT slot_time, data_time, seconds, '1h' AS grid FROM periods_1h
    UNION ALL
    SELECT slot_time, data_time, seconds, '1d' FROM periods_1d
),
part AS (
    SELECT
        period.grid, period.data_time AS period_time, period.seconds AS period_seconds,
        slot.slot_time, slot.seconds, seconds_between(period.data_time, slot.slot_time) AS seconds_before
    FROM period
    JOIN periods_15min AS slot ON slot.slot_time = period.slot_time
),
placed AS (
    SELECT
        stored.*, slot_time, period_seconds / seconds AS parts,
        period_seconds - lacks_before - lacks_after AS covered,
        covered_within(seconds_before - lacks_before, covered) AS since,
        covered_within(seconds_before + seconds - lacks_before, covered) AS until,
        (until - since) / covered AS share
    FROM stored
    JOIN part ON part.period_time = stored.data_time AND part.grid = stored.grid
)
SELECT
    * REPLACE (
        slot_time AS data_time,
        CASE
            WHEN type_is_interval(data_type) THEN data_value * share
            WHEN since = 0 OR type_is_level(data_type) THEN data_value
            WHEN skipped = 0 THEN data_value + type_direction(data_type) * (slot_value - adjustment) * since / covered
        END AS data_value,
        CASE WHEN type_is_interval(data_type) OR since > 0 THEN flag_of_part(slot_flag) ELSE data_flag END AS data_flag,
        skipped * share AS skipped,
        adjustment * share AS adjustment,
        CASE WHEN type_is_mean(data_type) THEN slot_value ELSE slot_value * share END AS slot_value,
        flag_of_part(slot_flag) AS slot_flag,
        coverage_of_part(coverage, parts, share) AS coverage,
        coverage_of_part(measured_share, parts, share) AS measured_share,
        CASE WHEN since = 0 THEN received ELSE 0 END AS received,
        gap_edges_of_part(gap_edges, since, covered - until) AS gap_edges
    )
FROM placed
WHERE since < until AND (slot_value IS NOT NULL OR since = 0);
