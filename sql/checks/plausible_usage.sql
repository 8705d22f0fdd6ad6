-- Check: no slot is withheld because its point cannot plausibly have used so much, or is a dial typed Interval.
-- Layer: fjd
-- Scope: point
-- Looks among: withheld_slots withheld_dials
SELECT building, meter, funcid, local_time, detail, remedy, code AS _code, facts AS _facts, timezone(lake_zone(), time_end) AS _until
FROM withheld_usage;
