-- Check: no point that is expected to send is silent while others go on.
-- Layer: fjd
-- Shards: apart
-- When: the clock moves
-- Remedy: look at the meter, or if it is out of use, end its row in registry/points with a time_end
SELECT building, meter, funcid, coalesce('silent since its last reading on ' || last_day, 'listed, but never heard') AS detail
FROM point_silence
WHERE others_go_on;
