-- Grain: one row per period of this grid, for each point that is stored on a coarser one.
-- Meaning: an even part of the usage on the next coarser grid, or the same mean.
-- Grids: spread
WITH part AS (
    SELECT
        period.data_time AS period_time, slot.slot_time,
        slot.seconds / period.seconds AS share,
        seconds_between(period.data_time, slot.slot_time) AS seconds_before,
        period.seconds - seconds_between(period.data_time, slot.slot_time) - slot.seconds AS seconds_after
    FROM periods_1d AS period
    JOIN periods_1h AS slot ON slot.slot_time = period.slot_time
    WHERE slot.slot_time = slot.data_time
),
coarse AS (
    SELECT building, meter, funcid FROM point_grids WHERE grid <> '1h'
)
SELECT
    stored.* REPLACE (
        slot_time AS data_time,
        CASE WHEN additive THEN data_value * share ELSE data_value END AS data_value,
        flag_of_part(data_flag) AS data_flag,
        gap_edges_of_part(gap_edges, seconds_before, seconds_after) AS gap_edges
    )
FROM servicedata_1d AS stored
SEMI JOIN coarse USING (building, meter, funcid)
JOIN part ON part.period_time = stored.data_time;
