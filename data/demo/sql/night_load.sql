-- Meaning: each point's usage between midnight and 05:00, when the building is empty.
-- Key: building, meter, funcid
-- Time: day
-- Grain: 1d
-- Scope: point
SELECT building, meter, funcid, day, sum(data_value) AS usage
FROM servicedata_1h
WHERE additive AND hour(local_time) < 5
GROUP BY ALL;
