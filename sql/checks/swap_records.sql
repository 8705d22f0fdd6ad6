-- Check: no swap record is contradicted by the readings around it. Such a record is not used.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_verdicts
-- Remedy: correct the record's time or dial values, or revoke the repair
SELECT building, meter, funcid, swap.local_time, old_final, new_initial
FROM (
    SELECT building, meter, funcid, time, local_time, old_final, new_initial FROM swaps
    UNION ALL
    SELECT building, meter, funcid, time, local_time, value, new_initial FROM repairs WHERE kind = 'swap'
) AS swap
SEMI JOIN (SELECT building, meter, funcid, time_end AS time FROM fjd_verdicts WHERE verdict_name(kind) = 'contradicted_swap')
    USING (building, meter, funcid, time);
