-- Grain: one row per stretch of a point's slots that the guard keeps out of servicedata.
-- Meaning: usage that the point cannot plausibly have had, and dials that are typed Interval, each with its remedy.
-- Kind: view
-- Column time: When it begins.
-- Column time_end: When it ends; for a dial that still goes on, its newest reading.
-- Column detail: What was found, in words.
-- Column code: Which sentence that is.
-- Column facts: The values in that sentence, as a list of texts.
-- Column remedy: What settles it.
WITH held AS (
    SELECT
        building, meter, funcid, time, time_end, day, local_time,
        'withheld_slots' AS code, [format('{:.6g}', amount), format('{:.6g}', rate), format('{:.6g}', limit_rate)] AS facts,
        'if a reading is wrong, repair --set-aside; if the meter was changed, repair --swap; if the usage is known, '
            || 'repair --usage --override; if it is real, declare a max_rate that admits it' AS remedy
    FROM withheld_slots
    UNION ALL
    SELECT
        building, meter, funcid, time, coalesce(time_end, last_time), day, local_time, 'withheld_dial', [from_value::VARCHAR],
        'give it the data_type Acc, or if the values are usage, declare a max_rate that admits them'
    FROM withheld_dials
    JOIN (SELECT building, meter, funcid, last_time FROM point_activity) USING (building, meter, funcid)
)
SELECT building, meter, funcid, time, time_end, worded(code, facts) AS detail, remedy, day, local_time, code, facts FROM held;
