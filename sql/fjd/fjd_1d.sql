-- Grain: one row per point and period.
-- Meaning: the dial or state at the period's start; a level's mean from an hour up; an Interval point's sum.
-- Kind: view
-- Grids: coarser
SELECT
    building, meter, funcid, period.data_time,
    CASE
        WHEN type_is_interval(data_type) THEN sum(data_value)
        WHEN type_is_level(data_type) AND type_is_mean(data_type) AND period.seconds >= 1800 AND sum(coverage) > 0
            THEN sum(slot_value * coverage) / sum(coverage)
        WHEN type_is_level(data_type) AND period.seconds >= 1800 AND sum(coverage) > 0
            THEN sum(slot_value) * 3600 / sum(coverage * base.seconds)
        ELSE arg_min(data_value, slot.data_time)
    END AS data_value,
    CASE
        WHEN type_is_interval(data_type) OR (type_is_level(data_type) AND period.seconds >= 1800)
            THEN period_flag(slot_flag, collect_cycle, period.seconds)
        WHEN arg_min(data_flag, slot.data_time) = flag_finer() THEN period_flag(0, collect_cycle, period.seconds)
        ELSE arg_min(data_flag, slot.data_time)
    END AS data_flag,
    data_type, sum(skipped) AS skipped, sum(adjustment) AS adjustment, any_value(data_unit) AS data_unit,
    period.day, timezone(lake_zone(), period.data_time) AS local_time
FROM fjd_15min AS slot
-- The days are compared too, so that a filter on the day reaches the stored rows.
JOIN periods_1d AS period
    ON period.slot_time = slot.data_time AND CASE WHEN ends_with('1d', 'mo') THEN true ELSE period.day = slot.day END
JOIN periods_15min AS base ON base.slot_time = slot.data_time
GROUP BY building, meter, funcid, data_type, period.data_time, period.day, period.seconds;
