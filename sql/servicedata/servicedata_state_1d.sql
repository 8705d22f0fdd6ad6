-- Grain: one row per point, period and state that it was in.
-- Meaning: time in the state and how often it was entered, from the next finer grid.
-- Grids: coarser
SELECT
    building, meter, funcid, period.data_time, state,
    sum(finer.seconds) AS seconds,
    CAST(sum(changes) AS BIGINT) AS changes
FROM servicedata_state_1h AS finer
JOIN periods_1d AS period ON period.slot_time = finer.data_time
GROUP BY building, meter, funcid, period.data_time, state;
