-- Check: no point's messages keep giving two values for one instant, as two series under one id would.
--   Up to five may be corrections. So may any number that are sent again in a few later deliveries.
-- Layer: original
-- Shards: apart
-- Looks among: original_superseded
SELECT
    building, meter, funcid,
    count(*) AS readings_lost,
    'have the sender give each series its own meter or funcid, then send these readings again' AS remedy
FROM original_superseded
SEMI JOIN (FROM deliveries WHERE format = 'messages') USING (delivery_id)
JOIN (SELECT building, meter, funcid, readings FROM point_activity) USING (building, meter, funcid)
WHERE data <> data_in_force
GROUP BY building, meter, funcid, readings
HAVING count_if(delivery_id = delivery_in_force) > least(5, greatest(1, readings / 2))
    OR (count(DISTINCT delivery_id) > 5 AND 5 * count(*) > readings);
