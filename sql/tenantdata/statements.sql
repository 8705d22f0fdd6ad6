-- Grain: one row per tenant, item, billing period and charge; and one for each charge of a closed period that has changed since.
-- Meaning: what each tenant is billed. A closed period shows what was issued. The next one carries the adjustments.
-- Kind: view
-- Column closed: Whether the period has been closed, so that the line will never change.
-- Column adjustment: Whether it corrects an earlier, closed period.
WITH present AS (
    SELECT building, sign AS tenant_sign, part AS item, period, period AS for_period, tariff, charge, kind, quantity, amount, measured_share
    FROM cost WHERE layer = 'tenantdata'
),
issued AS (
    SELECT building, tenant_sign, item, period, for_period, tariff, charge, kind, quantity, amount, measured_share FROM issued_statements
),
adjustment AS (
    SELECT
        building, tenant_sign, item,
        (SELECT strftime(strptime(max(period), '%Y-%m') + INTERVAL 1 MONTH, '%Y-%m') FROM closed_periods) AS period,
        for_period, tariff, charge, kind,
        sum(quantity) AS quantity, CAST(sum(amount) AS DECIMAL(18, 2)) AS amount, NULL AS measured_share
    FROM (
        FROM present WHERE period IN (SELECT period FROM closed_periods)
        UNION ALL
        SELECT * REPLACE (-quantity AS quantity, -amount AS amount) FROM issued
    )
    GROUP BY building, tenant_sign, item, for_period, tariff, charge, kind
    HAVING sum(amount) IS DISTINCT FROM 0
)
SELECT *, for_period <> period AS adjustment
FROM (
    SELECT *, true AS closed FROM issued
    UNION ALL
    SELECT *, false FROM present WHERE period NOT IN (SELECT period FROM closed_periods)
    UNION ALL
    SELECT *, false FROM adjustment
);
