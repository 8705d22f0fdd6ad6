INSERT INTO charge BY NAME
SELECT id, line.* EXCLUDE (layer, building, sign, part)
FROM (
    SELECT
        layer, building, sign, part, period, period AS for_period, tariff, charge, kind, quantity, unit, price, amount,
        coverage, measured_share AS measured, is_tax, false AS closed
    FROM cost WHERE layer <> 'tenantdata'
    UNION ALL
    SELECT
        'tenantdata', building, tenant_sign, item, period, for_period, tariff, charge, kind, quantity, unit, price, amount,
        coverage, measured_share, is_tax, closed
    FROM statements
) AS line
JOIN subject USING (layer, building, sign, part)
WHERE list_contains(billing_periods(), period);
