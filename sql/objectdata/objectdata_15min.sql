-- Grain: one row per object, funcid and slot of the base grid in which its formula has a value.
-- Meaning: the weighted sum of its operands. Where a formula has a `shape`, the engine applies that to operand_values.
-- Grids: base
-- Runs: by formula level
WITH operands AS (
    SELECT 'servicedata' AS source, building, meter AS sign, funcid AS part, data_time, data_value, data_flag, coverage, measured_share, collect_cycle, gap_edges
    FROM servicedata_15min
    UNION ALL
    SELECT 'objectdata', building, object_sign, funcid, data_time, data_value, data_flag, coverage, measured_share, collect_cycle, gap_edges
    FROM objectdata_15min
    UNION ALL
    SELECT 'dial', building, meter, funcid, data_time, data_value, data_flag, 1, (flag_passed_on(data_flag) = 0)::INT, collect_cycle, 0
    FROM fjd_15min
    UNION ALL BY NAME
    SELECT
        'members' AS source, filter_id AS building, member_group AS sign, member_unit AS part, data_time, data_value, data_flag,
        coverage, measured_share, collect_cycle, gap_edges, members, unexpected
    FROM member_sums_15min
)
SELECT * RENAME (sign AS object_sign, part AS funcid)
FROM weighted_sums('objectdata', operands, named_terms, formulas, periods_15min);
