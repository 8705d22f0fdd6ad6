-- Check: no dial's readings can be explained about as well in two ways with different totals. The likelier is booked, as estimated.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_verdicts
SELECT
    building, meter, funcid, local_time,
    string_agg(format('{} {}, which books {:.6g}', if(booked, 'either', 'or'), story, amount), '; ' ORDER BY NOT booked) AS detail,
    string_agg(if(booked, 'for the first, ', 'for the second, ') || remedy, '; ' ORDER BY NOT booked) AS remedy,
    timezone(lake_zone(), time_end) AS _until
FROM close_call_stories
GROUP BY building, meter, funcid, local_time, time, time_end;
