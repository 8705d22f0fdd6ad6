-- Check: no register that is declared to rise runs backward steadily, or keeps restarting. It is read as it behaves.
-- Layer: fjd
SELECT building, meter, funcid, local_time, detail, remedy FROM findings WHERE verdict_event(kind) = 'type';
