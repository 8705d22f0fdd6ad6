-- Grain: one row per formula, stretch of time and operand.
-- Meaning: the operands of each formula: those that it names, and each of its members.
-- Kind: view
SELECT *, CAST(NULL AS TIMESTAMPTZ) AS expected_begin, CAST(NULL AS TIMESTAMPTZ) AS expected_end
FROM named_terms
WHERE source <> 'members'
UNION ALL
SELECT
    term.* REPLACE (
        greatest(term.time_begin, member.time_begin) AS time_begin, least(term.time_end, member.time_end) AS time_end,
        'servicedata' AS source,
        member.building AS source_building, meter AS source_sign, funcid AS source_part
    ),
    expected_begin, expected_end
FROM formula_members AS member
JOIN named_terms AS term ON source = 'members' AND source_building = filter_id AND source_sign = member_group AND source_part = member_unit
WHERE coalesce(greatest(term.time_begin, member.time_begin) < least(term.time_end, member.time_end), true);
