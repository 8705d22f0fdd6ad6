-- Grain: one row per group of members, slot of the base grid, and quality that some of its members have there.
-- Meaning: partial sums of members. Each shard computes these for its own points, and a formula adds them.
-- Kind: view
-- Grids: base
-- Column members: How many members the row stands for.
-- Column unexpected: Whether those have figures although the registry does not expect them at this time.
SELECT
    filter_id, member_group, member_unit, data_time,
    fsum(data_value) AS data_value, data_flag, coverage, measured_share, max(collect_cycle) AS collect_cycle, additive, gap_edges,
    count(*) AS members,
    coalesce(data_time < expected_begin OR data_time >= expected_end, false) AS unexpected
FROM servicedata_15min
JOIN formula_members USING (building, meter, funcid)
WHERE data_value IS NOT NULL AND coalesce(data_time >= time_begin, true) AND coalesce(data_time < time_end, true)
GROUP BY ALL;
