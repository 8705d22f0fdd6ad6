-- Grain: one row per bill in registry/bills.
-- Meaning: the utility's bill beside the meter's usage and the tariff's amount over exactly its dates.
-- Kind: view
-- Column first_day: The first day that is billed.
-- Column last_day: The last day that is billed.
-- Column quantity_difference: The bill's quantity less the meter's.
-- Column quantity_agrees: Whether that is within the tolerance; NULL if it was not compared.
-- Column amount_difference: The bill's amount less the tariff's.
-- Column amount_agrees: Whether that is within the tolerance, or a cent; NULL if it was not compared.
SELECT
    layer, building, sign, part,
    CAST(timezone(lake_zone(), time_begin) AS DATE) AS first_day,
    CAST(timezone(lake_zone(), time_end) AS DATE) - 1 AS last_day,
    unit, billed_quantity, metered_quantity,
    billed_quantity - metered_quantity AS quantity_difference,
    -- The 1e-9 is for floating-point error, which would fail a tolerance of 0.
    abs(quantity_difference) <= (tolerance + 1e-9) * abs(billed_quantity) + 1e-9 AS quantity_agrees,
    tariff, billed_amount, tariff_amount,
    CAST(billed_amount - tariff_amount AS DECIMAL(18, 2)) AS amount_difference,
    abs(amount_difference) <= greatest(tolerance * abs(billed_amount), 0.01) AS amount_agrees,
    pricing, tolerance, coverage, measured_share
FROM utility_bills
JOIN bill_comparisons USING (layer, building, sign, part, time_begin);
