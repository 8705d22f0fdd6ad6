-- Grain: one row per node of an energy tree and slot of the base grid in which it has a value.
-- Meaning: a node's formula times its ratio, the sum of its children, or what its parent has left over.
-- Grids: base
-- Runs: by formula level
WITH operands AS (
    SELECT 'energydata' AS source, building, model_sign AS sign, node_sign AS part, data_time, data_value, data_flag, coverage, measured_share, collect_cycle, gap_edges
    FROM energydata_15min
    UNION ALL
    SELECT 'objectdata', building, object_sign, funcid, data_time, data_value, data_flag, coverage, measured_share, collect_cycle, gap_edges
    FROM objectdata_15min
    UNION ALL
    SELECT 'servicedata', building, meter, funcid, data_time, data_value, data_flag, coverage, measured_share, collect_cycle, gap_edges
    FROM servicedata_15min
    UNION ALL BY NAME
    SELECT
        'members' AS source, filter_id AS building, member_group AS sign, member_unit AS part, data_time, data_value, data_flag,
        coverage, measured_share, collect_cycle, gap_edges, members, unexpected
    FROM member_sums_15min
)
SELECT * RENAME (sign AS model_sign, part AS node_sign)
FROM weighted_sums('energydata', operands, named_terms, formulas, periods_15min);
