-- Check: every point that has readings has a row in registry/points. Until then they are kept, but give no figures.
-- Layer: original
-- Shards: apart
-- When: the points change
-- Remedy: type them in registry/points.csv, or give --type; their readings are kept and will be built then
SELECT building, meter, funcid, 'untyped' AS _code, [format('{:,}', readings)] AS _facts, worded(_code, _facts) AS detail
FROM point_activity
ANTI JOIN point_settings USING (building, meter, funcid);
