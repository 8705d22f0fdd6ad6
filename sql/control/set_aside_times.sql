-- Grain: one row per stretch of a point's readings that a wrong clock or a repair in force sets aside.
-- Meaning: readings that do not show that a point was heard at their time.
-- Kind: view
-- Column time: When the stretch begins.
-- Column time_end: When it ends.
SELECT building, meter, funcid, time_begin AS time, time_end FROM fjd_screening WHERE verdict_name(kind) = 'wrong_clock'
UNION ALL
SELECT building, meter, funcid, time, coalesce(time_end, time)
FROM repairs
WHERE kind = 'set_aside' AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke');
