-- Grain: one row per repair of the kind confirm that is in force.
-- Meaning: the days on which a person has said that a point's figures stand as they are.
-- Kind: view
-- Column day: The first day.
-- Column last_day: The last day.
SELECT building, meter, funcid, day, CAST(timezone(lake_zone(), time_end) - INTERVAL 1 MICROSECOND AS DATE) AS last_day
FROM repairs
WHERE kind = 'confirm' AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke');
