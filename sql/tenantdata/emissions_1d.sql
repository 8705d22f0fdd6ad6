-- Grain: one row per object, node or tenant's item that has a carrier, and local day.
-- Meaning: its usage times the factors of that day. They are NULL on a day that has no factor.
-- Kind: view
-- Column carbon_kg: Kilograms of CO2.
-- Column standard_coal_kg: Kilograms of standard coal.
WITH figure AS (
    SELECT 'objectdata' AS layer, building, object_sign AS sign, funcid AS part, data_time, day, data_value, data_unit, measured_share FROM objectdata_1d
    UNION ALL
    SELECT 'energydata', building, model_sign, node_sign, data_time, day, data_value, data_unit, measured_share FROM energydata_1d
    UNION ALL
    SELECT 'tenantdata', building, tenant_sign, item, data_time, day, data_value, data_unit, measured_share FROM tenantdata_1d
)
SELECT
    layer, building, sign, part, data_time, accounts.carrier, data_value, data_unit,
    data_value * to_factor_unit * carbon AS carbon_kg,
    data_value * to_factor_unit * standard_coal AS standard_coal_kg,
    measured_share, day, CAST(day AS TIMESTAMP) AS local_time
FROM figure
JOIN accounts USING (layer, building, sign, part)
LEFT JOIN factors
    ON factors.carrier = accounts.carrier AND coalesce(data_time >= time_begin, true) AND coalesce(data_time < time_end, true)
WHERE accounts.carrier IS NOT NULL;
