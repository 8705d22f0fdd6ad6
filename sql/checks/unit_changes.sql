-- Check: no point changes its unit without a dated row in registry/points. Readings in the other unit give no figures.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_traits
SELECT building, meter, funcid, local_time, detail, remedy, code AS _code, facts AS _facts, timezone(lake_zone(), time_end) AS _until
FROM findings WHERE verdict_name(kind) = 'unit_change';
