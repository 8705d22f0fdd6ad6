-- Grain: one row per Inst or InAc point and period that has a reading.
-- Meaning: the lowest, highest and mean reading, from those of the next finer grid.
-- Grids: coarser
SELECT
    building, meter, funcid, period.data_time,
    min(min_value) AS min_value, arg_min(min_time, (min_value, min_time)) AS min_time,
    max(max_value) AS max_value, arg_min(max_time, (-max_value, max_time)) AS max_time,
    sum(mean_value * readings) / sum(readings) AS mean_value,
    CAST(sum(readings) AS BIGINT) AS readings
FROM fjd_statinst_1h AS finer
JOIN periods_1d AS period ON period.slot_time = finer.data_time
GROUP BY building, meter, funcid, period.data_time;
