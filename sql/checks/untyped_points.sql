-- Check: every point that has readings has a row in registry/points. Until then they are kept, but give no figures.
-- Layer: original
-- When: the points change
SELECT building, meter, funcid, readings
FROM point_activity
ANTI JOIN point_settings USING (building, meter, funcid);
