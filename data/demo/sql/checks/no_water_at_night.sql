-- Check: no water runs at night, which would mean a leak.
-- Daily: yes
SELECT day, meter, usage FROM night_load WHERE funcid = 'FLOW' AND usage > 0.5;
