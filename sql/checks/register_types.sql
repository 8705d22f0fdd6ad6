-- Check: no register that is declared to rise runs backward on three days, or restarts three times, in two weeks. Its type stands.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_traits fjd_verdicts
SELECT building, meter, funcid, local_time, detail, remedy, code AS _code, facts AS _facts, timezone(lake_zone(), time_end) AS _until
FROM findings WHERE verdict_event(kind) = 'type';
