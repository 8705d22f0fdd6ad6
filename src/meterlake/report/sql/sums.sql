-- The totals of the sums and tenants in `fresh`, from those of their leaves.
-- A sum has a baseline, cost or carbon only if every leaf has. A tenant's items differ in unit, so it has no usage.
INSERT INTO total BY NAME
SELECT
    id,
    sum(value) FILTER (is_sum) AS value, avg(coverage) FILTER (is_due) AS coverage, avg(measured) FILTER (is_due) AS measured,
    sum(before) FILTER (is_sum) AS before, avg(before_coverage) FILTER (was_due) AS before_coverage,
    if(any_value(is_sum) AND count(expected) = count(*) FILTER (is_due), sum(expected), NULL) AS expected,
    sum(actual) AS actual, bool_and(fits) AS fits, min(baseline_days) AS baseline_days,
    if(NOT any_value(is_sum) OR count(is_unpriced) >= count(*) FILTER (is_due), sum(cost), NULL) AS cost,
    bool_or(is_unpriced) AS is_unpriced, avg(cost_coverage) AS cost_coverage,
    if(NOT any_value(is_sum) OR count(carbon) >= count(*) FILTER (is_due), sum(carbon), NULL) AS carbon,
    avg(carbon_coverage) AS carbon_coverage,
    sum(last_year) FILTER (is_sum) AS last_year, avg(last_year_coverage) FILTER (is_due OR last_year IS NOT NULL) AS last_year_coverage,
    if(count(unit_charges) = count(*) FILTER (is_due), sum(unit_charges), NULL) AS unit_charges, max(unpriced_days) AS unpriced_days,
    if(count(last_year_cost) = count(last_year), sum(last_year_cost), NULL) AS last_year_cost,
    if(count(last_year_unit_charges) = count(last_year), sum(last_year_unit_charges), NULL) AS last_year_unit_charges,
    if(count(last_year_carbon) = count(last_year), sum(last_year_carbon), NULL) AS last_year_carbon,
    string_agg(part, ', ' ORDER BY part) FILTER (carbon IS NULL AND value IS NOT NULL AND NOT is_sum) AS carbon_without
FROM (SELECT id, leaf, layer <> 'tenant' AS is_sum FROM fresh JOIN leaf USING (id))
JOIN (SELECT * RENAME (id AS leaf) FROM total) USING (leaf)
JOIN (SELECT id AS leaf, part FROM subject) USING (leaf)
GROUP BY id;
