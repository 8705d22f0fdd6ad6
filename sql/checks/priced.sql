-- Check: all usage that has a tariff has a price.
-- Layer: tenantdata
-- Looks among: cost
-- Remedy: give the tariff a price for that time
SELECT period, building, sign, part, tariff, quantity FROM cost WHERE amount IS NULL;
