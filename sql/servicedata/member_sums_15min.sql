-- Grain: one row per group of members, slot of the base grid, and quality that some of its members have there.
-- Meaning: partial sums of members. Each shard computes these for its own points, and a formula adds them.
-- Kind: view
-- Grids: base
-- Column members: How many members the row stands for.
-- Column unexpected: Whether those have figures although the registry does not expect them at this time.
SELECT
    filter_id, member_group, member_unit, figure.data_time,
    fsum(data_value) AS data_value, data_flag, coverage, measured_share, max(collect_cycle) AS collect_cycle, additive,
    gap_edges_within(figure.gap_edges, previous_time, figure.data_time, seconds, time_begin, time_end) AS gap_edges,
    count(*) AS members,
    coalesce(figure.data_time < expected_begin OR figure.data_time >= expected_end, false) AS unexpected
FROM servicedata_15min AS figure
JOIN formula_members USING (building, meter, funcid)
JOIN periods_15min AS period ON period.slot_time = figure.data_time
WHERE data_value IS NOT NULL AND coalesce(figure.data_time >= time_begin, true) AND coalesce(figure.data_time < time_end, true)
GROUP BY ALL;
