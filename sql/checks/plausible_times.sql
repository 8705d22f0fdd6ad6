-- Check: no reading is dated away from where its value belongs, and no gap is too long to fill.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_screening
SELECT building, meter, funcid, local_time, detail, remedy, code AS _code, facts AS _facts, timezone(lake_zone(), time_end) AS _until
FROM findings WHERE verdict_name(kind) IN ('wrong_clock', 'long_gap');
