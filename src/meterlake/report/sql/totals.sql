-- The totals of the points and formulas in `fresh`. A share is of the whole period, not of the part that has figures.
INSERT INTO total BY NAME
WITH part AS (
    SELECT
        id, span,
        if(any_value(measure) = 'mean', sum(data_value * coverage) / nullif(sum(coverage), 0), sum(data_value)) AS value,
        sum(coverage) AS days, sum(measured_share) AS measured_days
    FROM figure_1d JOIN fresh USING (layer, building, sign, part) JOIN compared_day USING (day)
    WHERE day BETWEEN earliest_day() AND last_day()
    GROUP BY ALL
),
compared AS (
    SELECT id, any_value(name) AS baseline, any_value(fits) AS fits, count(*) AS baseline_days, sum(actual) AS actual, sum(expected) AS expected
    FROM baseline_day SEMI JOIN fresh USING (id)
    -- A formula may begin within the period. Its baseline then counts on its own days only.
    JOIN (SELECT id, min(time_begin) AS time_begin FROM fresh LEFT JOIN term USING (id) GROUP BY id) USING (id)
    WHERE coalesce(local_midnight(day) >= time_begin, true)
    GROUP BY id
),
billed AS (
    SELECT id AS account, sum(amount) AS cost, bool_or(is_unpriced) AS is_unpriced, coalesce(sum(coverage), 0) / len(billing_periods()) AS cost_coverage
    FROM (SELECT id, sum(amount) AS amount, bool_or(amount IS NULL) AS is_unpriced, max(coverage) AS coverage FROM charge GROUP BY id, period)
    GROUP BY id
)
SELECT
    id, now.value, coalesce(now.days, 0) / day_count() AS coverage, coalesce(now.measured_days, 0) / day_count() AS measured,
    earlier.value AS before, coalesce(earlier.days, 0) / (first_day() - before_day()) AS before_coverage,
    year_ago.value AS last_year, coalesce(year_ago.days, 0) / last_year_days() AS last_year_coverage,
    now.id IS NOT NULL OR is_on_duty(first_time, time_end, first_day(), last_day()) AS is_due,
    earlier.id IS NOT NULL OR is_on_duty(first_time, time_end, before_day(), first_day() - 1) AS was_due,
    compared.* EXCLUDE (id), billed.* EXCLUDE (account)
FROM fresh
LEFT JOIN (FROM part WHERE span = 'now') AS now USING (id)
LEFT JOIN (FROM part WHERE span = 'before') AS earlier USING (id)
LEFT JOIN (FROM part WHERE span = 'last year') AS year_ago USING (id)
LEFT JOIN compared USING (id)
LEFT JOIN account USING (id)
LEFT JOIN billed ON billed.account = coalesce(account.account, id);
