-- Grain: one row per point and local day that has a slot on the grid.
-- Meaning: how many usable readings came, and at what cycle.
-- Grids: base
SELECT
    building, meter, funcid, period.data_time,
    round(sum(received), 2) AS received,
    round(1 / avg(1 / collect_cycle), 3) AS collect_cycle,
    avg(measured_share) AS measured_share
FROM fjd_15min AS slot
JOIN periods_1d AS period ON period.slot_time = slot.data_time
GROUP BY building, meter, funcid, period.data_time;
