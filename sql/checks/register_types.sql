-- Check: no register that is declared to rise runs backward steadily, or keeps restarting. It is read as it behaves.
--   Nor do the values of an Interval point creep up like a dial's.
-- Layer: fjd
-- Looks among: fjd_traits
SELECT building, meter, funcid, local_time, detail, remedy FROM findings WHERE verdict_event(kind) = 'type';
