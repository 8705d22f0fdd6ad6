-- Grain: one row per key and period that has a value.
-- Meaning: the sum of the next finer grid, or its time-weighted mean. An unfinished period is never scaled up.
-- Grids: coarser
-- Layers: servicedata, objectdata, energydata, tenantdata
SELECT
    building, meter, funcid, period.data_time,
    CASE
        WHEN bool_and(additive) THEN sum(data_value)
        ELSE sum(data_value * coverage * part.seconds) / sum(coverage * part.seconds)
    END AS data_value,
    period_flag(data_flag, collect_cycle, period.seconds) AS data_flag,
    sum(coverage * part.seconds) / max(period.seconds) AS coverage,
    sum(measured_share * part.seconds) / max(period.seconds) AS measured_share,
    max(collect_cycle) AS collect_cycle,
    bool_and(additive) AS additive
FROM servicedata_1h AS finer
JOIN periods_1h AS part ON part.slot_time = finer.data_time
JOIN periods_1d AS period ON period.slot_time = finer.data_time
GROUP BY building, meter, funcid, period.data_time;
