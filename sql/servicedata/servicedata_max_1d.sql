-- Grain: one row per key and period that has a value.
-- Meaning: the highest slot of the base grid in the period, and when it was.
-- Kind: view
-- Grids: all
-- Layers: servicedata, objectdata, energydata, tenantdata
-- Column data_value: The highest value of a slot.
-- Column max_time: The start of that slot; the earliest, if several are equal.
-- Column max_local_time: max_time on the project's wall clock.
-- Column demand: That slot's usage per hour, such as kW from kWh. NULL for means.
-- Column demand_unit: The unit of demand.
SELECT
    building, meter, funcid, period.data_time,
    max(slot.data_value) AS data_value,
    min({'rank': -slot.data_value, 'time': slot.data_time})['time'] AS max_time,
    timezone(lake_zone(), max_time) AS max_local_time,
    max(slot.data_value * 3600 / base.seconds) FILTER (additive) AS demand,
    min({'rank': -slot.data_value, 'time': slot.data_time, 'flag': slot.data_flag})['flag'] AS data_flag,
    any_value(slot.data_unit) AS data_unit,
    unit_per_hour(any_value(slot.data_unit) FILTER (additive)) AS demand_unit,
    period.day, timezone(lake_zone(), period.data_time) AS local_time
FROM servicedata_15min AS slot
-- The days are compared too, so that a filter on the day reaches the stored rows.
JOIN periods_1d AS period
    ON period.slot_time = slot.data_time AND CASE WHEN ends_with('1d', 'mo') THEN true ELSE period.day = slot.day END
JOIN periods_15min AS base ON base.slot_time = slot.data_time
GROUP BY building, meter, funcid, period.data_time, period.day;
