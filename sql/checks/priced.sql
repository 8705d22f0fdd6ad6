-- Check: all usage that has a tariff has a price.
-- Layer: tenantdata
SELECT period, building, sign, part, tariff, quantity FROM cost WHERE amount IS NULL;
