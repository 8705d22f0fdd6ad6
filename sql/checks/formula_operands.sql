-- Check: no formula is partial, or without a value, because an operand lacks figures for a time that another has.
--   On a day that has not ended, only a point that is overdue counts.
-- Layer: tenantdata
-- Looks among: named_terms
-- Daily: yes
-- When: the clock moves
WITH figure AS NOT MATERIALIZED (
    SELECT 'servicedata' AS layer, building, meter AS sign, funcid AS part, day, coverage FROM servicedata_1d
    UNION ALL
    SELECT 'objectdata', building, object_sign, funcid, day, coverage FROM objectdata_1d
    UNION ALL
    SELECT 'energydata', building, model_sign, node_sign, day, coverage FROM energydata_1d
    UNION ALL
    SELECT 'tenantdata', building, tenant_sign, item, day, coverage FROM tenantdata_1d
),
term AS (
    SELECT
        layer, building, sign, part, replace(source, 'dial', 'servicedata') AS source, source_building, source_sign, source_part,
        required, next_period, greatest(time_begin, expected_begin) AS since, least(time_end, expected_end) AS until
    FROM formula_terms
),
formula_day AS (
    SELECT
        term.layer, term.building, term.sign, term.part, day,
        max(coverage) AS best_coverage, bool_or(next_period) AS reads_next,
        local_midnight(day) AS day_begin, local_midnight(day + 1) AS day_end
    FROM figure
    JOIN term
        ON figure.layer = source AND figure.building = source_building AND figure.sign = source_sign AND figure.part = source_part
    WHERE coalesce(since < local_midnight(day + 1), true) AND coalesce(until > local_midnight(day), true)
    GROUP BY term.layer, term.building, term.sign, term.part, day
),
-- A formula that covers the whole day lacks no operand.
doubtful AS (
    FROM formula_day
    ANTI JOIN (FROM figure WHERE layer <> 'servicedata' AND coverage > 1 - coverage_tolerance()) USING (layer, building, sign, part, day)
),
operand AS (
    SELECT
        formula_day.*, source, source_building, source_sign, source_part, required,
        coalesce(figure.coverage, 0) AS covered,
        -- The least share of the day in which it was expected and another operand had figures.
        best_coverage - 1 + seconds_between(greatest(since, day_begin), least(until, day_end)) / seconds_between(day_begin, day_end) AS needed,
        max(needed) OVER same_day AS formula_needed, min(covered) OVER same_day AS least_covered
    FROM doubtful AS formula_day
    JOIN term USING (layer, building, sign, part)
    LEFT JOIN figure
        ON figure.layer = source AND figure.building = source_building AND figure.sign = source_sign
        AND figure.part = source_part AND figure.day = formula_day.day
    WHERE coalesce(since < day_end, true) AND coalesce(until > day_begin, true)
    WINDOW same_day AS (PARTITION BY formula_day.layer, formula_day.building, formula_day.sign, formula_day.part, formula_day.day)
),
written AS (
    SELECT layer, building, sign, part, left(min(coalesce(formula, role)), 80) AS text, bool_and(additive) AS is_usage
    FROM formulas GROUP BY ALL
)
SELECT DISTINCT
    operand.day,
    if(required, 'operand_missing', 'operand_partial') AS _code,
    [
        concat_ws('/', operand.building, operand.sign, operand.part),
        concat_ws('/', source_building, source_sign, source_part) || coalesce(' (' || source_written.text || ')', ''),
        format('{:.1f}', 100 * covered), operand.layer, written.text
    ] AS _facts,
    worded(_code, _facts) AS detail,
    'load the missing readings or fill them with repair; if the operand was not in use then, '
        || 'say so with time_begin or time_end on the row that names it, or for members in registry/points' AS remedy
FROM operand
JOIN written USING (layer, building, sign, part)
LEFT JOIN figure AS own USING (layer, building, sign, part, day)
LEFT JOIN written AS source_written
    ON source_written.layer = source AND source_written.building = source_building
    AND source_written.sign = source_sign AND source_written.part = source_part
LEFT JOIN point_activity AS point
    ON source = 'servicedata' AND point.building = source_building AND point.meter = source_sign AND point.funcid = source_part
WHERE
    (
        covered < needed - coverage_tolerance()
        -- Operands that cover equal shares of the day may still miss each other, or cover only a part of a slot.
        OR (
            written.is_usage AND NOT reads_next AND covered = least_covered AND covered < 1 - coverage_tolerance()
            AND coalesce(own.coverage, 0) < formula_needed - coverage_tolerance()
        )
    )
    AND (
        day_end <= lake_clock()
        OR (needed - covered) * seconds_between(day_begin, day_end) > fresh_seconds(false, point.collect_cycle)
    );
