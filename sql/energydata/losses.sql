-- Grain: one row per ended day and node that has its own meter and children, such as a transformer area.
-- Meaning: what the node loses between its meter and its children's. A loss is given only where all of them measured the day.
-- Kind: view
-- Column supplied: What the node's own meter measured.
-- Column sold: The sum of its children.
-- Column loss: supplied less sold; NULL if the status is incomplete.
-- Column entered: What flowed in: what was supplied, and what the children on balance fed back.
-- Column loss_rate: The loss as a share of what entered.
-- Column status: normal, high, negative, or incomplete if it cannot be computed for want of readings.
-- Column max_loss: The highest rate that is normal.
-- Column supplied_coverage: The share of the day that supplied covers.
-- Column sold_coverage: The share of the day and of the children's meters that sold covers.
-- Column data_flag: The flag of supplied less sold, where all meters cover the day: 0 measured, 1 estimated, 2 repaired, 3 finer than the readings.
-- Column measured_share: The share of that which rests on measured figures.
WITH node AS (
    SELECT building, sign AS model_sign, part AS node_sign, parent, role, name, unit, max_loss, operand_count, day
    FROM formulas
    JOIN lake_days ON coalesce(time_begin < day_end, true) AND coalesce(time_end > day_begin, true)
    WHERE layer = 'energydata' AND additive AND day_end <= lake_clock()
        AND day BETWEEN (SELECT min(day) FROM energydata_1d) AND (SELECT max(day) FROM energydata_1d)
    -- Where a row gives way to the next within a day, the later stands for the day.
    QUALIFY row_number() OVER (PARTITION BY building, sign, part, day ORDER BY time_begin DESC NULLS LAST) = 1
),
figure AS (
    SELECT node.*, data_value, data_flag, coalesce(coverage, 0) AS coverage, measured_share
    FROM node LEFT JOIN energydata_1d USING (building, model_sign, node_sign, day)
),
-- The child with the role remainder is the parent less its other children, in the slots that all of them cover.
-- Its terms say what brings each of those to the parent's unit.
conversion AS (
    SELECT building, sign AS model_sign, part AS remainder, source_part AS child, -min(weight) AS factor
    FROM named_terms WHERE layer = 'energydata' AND source = 'energydata' AND ends_with(part, '.unmetered')
    GROUP BY ALL
),
children AS (
    SELECT
        building, model_sign, parent AS node_sign, day,
        fsum(data_value * factor) AS sold,
        sum(coverage * operand_count) FILTER (role <> 'remainder')
            / nullif(sum(operand_count) FILTER (role <> 'remainder'), 0) AS sold_coverage,
        sum(operand_count) FILTER (role <> 'remainder') AS operands,
        any_value(data_value) FILTER (role = 'remainder' AND coverage > 1 - coverage_tolerance() AND data_flag NOT IN (flag_estimated(), flag_finer())) AS loss,
        any_value(data_flag) FILTER (role = 'remainder' AND coverage > 1 - coverage_tolerance()) AS data_flag,
        any_value(measured_share) FILTER (role = 'remainder' AND coverage > 1 - coverage_tolerance()) AS measured_share
    FROM (SELECT *, parent || '.unmetered' AS remainder, node_sign AS child FROM figure)
    LEFT JOIN conversion USING (building, model_sign, remainder, child)
    GROUP BY building, model_sign, parent, day
    HAVING bool_or(role = 'remainder')
),
rated AS (
    SELECT
        building, model_sign, node_sign, name, day, data_value AS supplied, sold, loss,
        CASE WHEN loss IS NOT NULL THEN greatest(supplied, 0) + greatest(-sold, 0) END AS entered, loss / nullif(entered, 0) AS loss_rate,
        coalesce(max_loss, 0.1) AS highest, unit, coverage, sold_coverage, children.data_flag, children.measured_share
    FROM figure
    JOIN children USING (building, model_sign, node_sign, day)
    WHERE role = 'formula' AND operand_count + operands > 0
)
SELECT
    building, model_sign, node_sign, name, day, supplied, sold, loss, entered, loss_rate,
    -- The 1e-9 is for floating-point error.
    CASE
        WHEN loss IS NULL THEN 'incomplete'
        WHEN loss < -1e-9 * greatest(abs(supplied), abs(sold)) THEN 'negative'
        WHEN loss_rate > highest + 1e-9 THEN 'high'
        ELSE 'normal'
    END AS status,
    highest AS max_loss, unit AS data_unit, coverage AS supplied_coverage, coalesce(sold_coverage, 0) AS sold_coverage,
    data_flag, measured_share
FROM rated;
