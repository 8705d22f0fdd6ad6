-- Check: no reading is dated away from where its value belongs, and no gap is too long to fill.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_screening
SELECT building, meter, funcid, local_time, detail, remedy FROM findings WHERE verdict_name(kind) IN ('wrong_clock', 'long_gap');
