-- Grain: one row per object, node and tenant's item that is a usage, and applies in the billing period of the lake's clock.
-- Meaning: what the running month is expected to come to. A day that is not whole yet counts as the mean of the same
--   weekday's whole days in the last four weeks.
-- Kind: view
-- Column period: The billing period, by the month that it starts in.
-- Column usage_so_far: In data_unit.
-- Column whole_days: The period's days that are whole.
-- Column forecast_days: Its other days on which the formula applies.
-- Column expected_usage: For the whole period; NULL if method says why there is none.
-- Column cost_so_far: The sum of its lines in `cost`.
-- Column expected_cost: For the whole period; NULL without a tariff, or if cost_method says why there is none.
-- Column method: How expected_usage was made, or why it was not.
-- Column cost_method: How expected_cost was made, or why it was not.
-- Column budget_usage: From registry/budgets, in data_unit; NULL if it sets none.
-- Column budget_cost: From registry/budgets; NULL if it sets none.
WITH running AS (
    SELECT
        CAST(timezone(lake_zone(), lake_clock()) AS DATE) AS today,
        CAST(date_trunc('month', today - (lake_billing_day() - 1)) AS DATE) + (lake_billing_day() - 1) AS first_day,
        strftime(first_day, '%Y-%m') AS period
),
period_day AS (
    SELECT CAST(unnest(range(CAST(first_day AS TIMESTAMP), first_day + INTERVAL 1 MONTH, INTERVAL 1 DAY)) AS DATE) AS day FROM running
),
account_day AS (
    SELECT DISTINCT layer, building, sign, part, day
    FROM formulas
    JOIN period_day ON coalesce(time_begin < local_midnight(day + 1), true) AND coalesce(time_end > local_midnight(day), true)
    WHERE additive
),
figure AS MATERIALIZED (
    SELECT figure.*, today, coverage > 1 - coverage_tolerance() AS is_whole
    FROM (
        SELECT 'objectdata' AS layer, building, object_sign AS sign, funcid AS part, day, data_value, data_unit, coverage FROM objectdata_1d
        UNION ALL
        SELECT 'energydata', building, model_sign, node_sign, day, data_value, data_unit, coverage FROM energydata_1d
        UNION ALL
        SELECT 'tenantdata', building, tenant_sign, item, day, data_value, data_unit, coverage FROM tenantdata_1d
    ) AS figure, running
    WHERE day >= least(first_day, today - 28)
),
recent AS (
    SELECT layer, building, sign, part, max(data_unit) AS data_unit, max(day) FILTER (is_whole) AS newest_day, min(data_value) < 0 AS has_exports
    FROM figure GROUP BY ALL
),
usual AS (
    SELECT layer, building, sign, part, isodow(day) AS weekday, avg(data_value) AS usual_value
    FROM figure WHERE is_whole AND day BETWEEN today - 28 AND today - 1 GROUP BY ALL
),
dead AS (
    SELECT layer, building, sign, part, min(reason) AS dead_reason
    FROM dead_operands, running WHERE last_day >= least(first_day, today - 28) GROUP BY ALL
),
total AS (
    SELECT
        layer, building, sign, part, sum(data_value) AS usage_so_far,
        count(*) FILTER (is_whole) AS whole_days, count(*) - whole_days AS forecast_days,
        count(*) FILTER (is_whole IS NOT true AND usual_value IS NULL) AS unknown_days,
        -- A day that is under way may have passed the usual already.
        sum(CASE WHEN is_whole OR abs(data_value) > abs(usual_value) THEN data_value ELSE usual_value END) AS whole_usage
    FROM (SELECT *, isodow(day) AS weekday FROM account_day)
    LEFT JOIN figure USING (layer, building, sign, part, day)
    LEFT JOIN usual USING (layer, building, sign, part, weekday)
    GROUP BY layer, building, sign, part
),
bill AS (
    SELECT
        layer, building, sign, part, sum(amount) AS cost_so_far,
        coalesce(sum(amount) FILTER (kind IN ('energy', 'surcharge', 'tier')), 0) AS per_unit,
        coalesce(sum(amount) FILTER (kind IN ('demand', 'capacity', 'fixed')), 0) AS standing,
        bool_or(kind = 'tier') AS has_tiers, bool_or(kind = 'demand') AS has_demand,
        bool_or(kind IN ('percent', 'power_factor')) AS has_percentages,
        -- These do not grow in step with usage, and only the tariff knows where they would end. Nor is anything known of
        -- a kind that this query does not name.
        min(charge) FILTER (
            amount IS NULL OR (kind IN ('export', 'minimum', 'carry_forward') AND (amount <> 0 OR quantity < 0))
            OR kind NOT IN (
                'energy', 'surcharge', 'tier', 'demand', 'capacity', 'fixed', 'percent', 'power_factor', 'export', 'minimum', 'carry_forward'
            )
        ) AS unpredictable
    FROM cost SEMI JOIN running USING (period) GROUP BY ALL
),
budget AS (
    SELECT DISTINCT ON (layer, building, sign, part) layer, building, sign, part, quantity AS budget_usage, amount AS budget_cost
    FROM budgets, running WHERE budgets.period IN (running.period, '*') ORDER BY budgets.period = '*'
),
judged AS (
    SELECT
        *,
        CASE
            WHEN dead_reason IS NOT NULL THEN dead_reason
            WHEN forecast_days > 0 AND coalesce(newest_day < today - 7, true) THEN 'no whole day in the last week'
            WHEN unknown_days > 0 THEN 'some weekday has no whole day in the last four weeks'
        END AS no_usage,
        CASE
            WHEN no_usage IS NOT NULL THEN 'no expected usage'
            WHEN unpredictable IS NOT NULL THEN format('the charge "{}" does not follow usage', unpredictable)
            WHEN has_exports THEN 'exports do not follow usage'
            WHEN coalesce(usage_so_far <= 0 OR per_unit + standing <= 0, true) THEN 'nothing is priced in this period'
        END AS no_cost
    FROM total
    CROSS JOIN running
    LEFT JOIN recent USING (layer, building, sign, part)
    LEFT JOIN dead USING (layer, building, sign, part)
    LEFT JOIN bill USING (layer, building, sign, part)
    LEFT JOIN budget USING (layer, building, sign, part)
)
SELECT
    layer, building, sign, part, period, data_unit, usage_so_far, whole_days, forecast_days,
    CASE WHEN no_usage IS NULL THEN whole_usage END AS expected_usage,
    CAST(cost_so_far AS DECIMAL(18, 2)) AS cost_so_far,
    CASE WHEN no_cost IS NULL THEN CAST(
        (per_unit * whole_usage / usage_so_far + standing) * cost_so_far / (per_unit + standing) AS DECIMAL(18, 2)
    ) END AS expected_cost,
    coalesce(
        'none: ' || no_usage,
        format('{} whole days, and {} at the mean of the same weekday in the last four weeks', whole_days, forecast_days)
    ) AS method,
    coalesce('none: ' || no_cost, concat_ws(
        '; ',
        'usage at the mean price so far',
        CASE WHEN has_tiers THEN 'without tiers that are not reached yet' END,
        CASE WHEN has_demand THEN 'demand at the peak so far' END,
        CASE WHEN has_percentages THEN 'percentages in proportion' END
    )) AS cost_method,
    budget_usage, budget_cost
FROM judged;
