-- Check: on a day that has ended, no point has holes that put it under its completeness threshold, or is withheld.
--   The time after a point's last reading is left to silent_points and freshness.
-- Layer: fjd
-- Daily: yes
-- Scope: point
SELECT
    day, building, meter, funcid,
    CASE
        WHEN late_since IS NOT NULL THEN format('first heard on this day, though expected since {}', late_since)
        WHEN expected IS NULL THEN 'a reading is missing'
        ELSE format('{:g} of {} readings', received, expected)
    END || CASE WHEN is_withheld THEN ', so the day is withheld' ELSE '' END AS detail,
    CASE
        WHEN late_since IS NOT NULL THEN 'load its earlier readings, or give it a time_begin in registry/points'
        ELSE 'see events for readings that were set aside; load the missing ones, fill the holes with repair, or lower min_completeness'
    END AS remedy
FROM completeness
LEFT JOIN (SELECT building, meter, funcid, data_time, true AS is_withheld FROM withheld) USING (building, meter, funcid, data_time)
WHERE ended AND (has_holes OR is_withheld OR late_since IS NOT NULL);
