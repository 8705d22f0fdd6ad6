-- Grain: one row per slot of the base grid, for each point that is stored by the hour or the day.
-- Meaning: an even part of its stored slot. A dial moves in a line, and is unknown after a rollover, reset or swap.
WITH stored AS (
    SELECT *, 'hour' AS stored_by FROM fjd_stored_1h
    UNION ALL
    SELECT *, 'day' FROM fjd_stored_1d
),
period AS (
    SELECT slot_time, data_time, seconds, 'hour' AS stored_by FROM periods_1h
    UNION ALL
    SELECT slot_time, data_time, seconds, 'day' FROM periods_1d
),
part AS (
    SELECT
        period.stored_by, period.data_time AS period_time, slot.slot_time,
        slot.seconds / period.seconds AS share,
        seconds_between(period.data_time, slot.slot_time) AS seconds_before,
        period.seconds - seconds_between(period.data_time, slot.slot_time) - slot.seconds AS seconds_after,
        seconds_between(period.data_time, slot.slot_time) / period.seconds AS share_before
    FROM period
    JOIN periods_15min AS slot ON slot.slot_time = period.slot_time
)
SELECT
    stored.* REPLACE (
        slot_time AS data_time,
        CASE
            WHEN type_is_interval(data_type) THEN data_value * share
            WHEN seconds_before = 0 OR type_is_level(data_type) THEN data_value
            WHEN skipped = 0 THEN data_value + type_direction(data_type) * (slot_value - adjustment) * share_before
        END AS data_value,
        CASE
            WHEN type_is_interval(data_type) OR seconds_before > 0 THEN flag_of_part(slot_flag)
            ELSE data_flag
        END AS data_flag,
        skipped * share AS skipped,
        adjustment * share AS adjustment,
        CASE WHEN type_is_mean(data_type) THEN slot_value ELSE slot_value * share END AS slot_value,
        flag_of_part(slot_flag) AS slot_flag,
        CASE WHEN seconds_before = 0 THEN received ELSE 0 END AS received,
        gap_edges_of_part(gap_edges, seconds_before, seconds_after) AS gap_edges
    )
FROM stored
JOIN part ON part.period_time = stored.data_time AND part.stored_by = stored.stored_by
WHERE slot_value IS NOT NULL OR seconds_before = 0;
