-- What the subjects in `fresh` were charged for each unit on the period's own days, and all that was billed a year ago.
-- Tiers and exports are settled by the billing period, so an account that has them gets no charges by the day.
UPDATE total SET
    unit_charges = if(is_by_day, found.unit_charges, NULL), unpriced_days = nullif(found.unpriced_days, 0),
    last_year_unit_charges = if(is_by_day AND NOT was_unpriced, found.a_year_ago, NULL), last_year_cost = found.billed_a_year_ago
FROM (
    WITH wanted AS (
        SELECT account.id, layer, building, sign, part
        FROM account SEMI JOIN fresh USING (id) JOIN subject ON subject.id = account.account WHERE tariff IS NOT NULL
    ),
    by_day AS (
        SELECT
            id,
            sum(exact_amount) FILTER (span = 'now' AND kind IN ('energy', 'surcharge')) AS unit_charges,
            sum(exact_amount) FILTER (span = 'last year' AND kind IN ('energy', 'surcharge')) AS a_year_ago,
            count(DISTINCT day) FILTER (span = 'now' AND charge = 'unpriced') AS unpriced_days,
            bool_or(span = 'last year' AND charge = 'unpriced') AS was_unpriced
        FROM wanted JOIN charges_1d USING (layer, building, sign, part) JOIN compared_day USING (day)
        WHERE day BETWEEN earliest_day() AND last_day() AND span <> 'before'
        GROUP BY id
    ),
    by_period AS (
        SELECT
            id, NOT bool_or(kind IN ('tier', 'export')) AS is_by_day,
            CASE WHEN bool_and(amount IS NOT NULL) FILTER (is_earlier) THEN sum(amount) FILTER (is_earlier) END AS billed_a_year_ago
        FROM wanted JOIN (SELECT *, list_contains(last_year_periods(), period) AS is_earlier FROM cost) USING (layer, building, sign, part)
        WHERE is_earlier OR list_contains(billing_periods(), period)
        GROUP BY id
    )
    FROM by_day JOIN by_period USING (id)
) AS found
WHERE found.id = total.id;
