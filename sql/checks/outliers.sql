-- Check: no hour holds more than 20 times the mean of the day's other hours with usage, and also more than any other
--   whole day within 30 days. Such usage is booked all the same.
-- Layer: servicedata
-- Daily: yes
-- Scope: point
-- Only stored: yes
-- Days around: 30
-- Later days: only clear
-- Remedy: if it is not real, set the reading aside with repair --set-aside, or declare a max_rate; if it is, repair --confirm
WITH peak AS (
    SELECT
        day, building, meter, funcid,
        max(data_value) AS peak_hour, arg_max(data_time, data_value) AS peak_start, timezone(lake_zone(), peak_start) AS peak_time,
        (sum(data_value) - peak_hour) / (count(*) - 1) AS other_hours
    FROM servicedata_1h
    WHERE additive AND data_value <> 0 AND coverage > 0.5
    GROUP BY day, building, meter, funcid
    -- On a day with export, the other hours of a net meter say nothing about its size.
    HAVING count(*) > 3 AND min(data_value) > 0 AND peak_hour > 20 * other_hours
)
SELECT
    peak.day, building, meter, funcid,
    'outlier' AS _code, [format('{:g}', peak_hour), format('{:.3g}', other_hours)] AS _facts,
    worded('outlier', [format('{:g}', peak_hour), format('{:.3g}', other_hours)]) AS detail,
    any_value(peak_time) AS _since, any_value(peak_time) + INTERVAL 1 HOUR AS _until
FROM (
    FROM peak ANTI JOIN confirmed_days AS known
        ON known.building = peak.building AND known.meter = peak.meter AND known.funcid = peak.funcid
        AND peak.day BETWEEN known.day AND known.last_day
) AS peak
LEFT JOIN (SELECT building, meter, funcid, day AS other_day, abs(data_value) AS total FROM servicedata_1d) USING (building, meter, funcid)
GROUP BY peak.day, building, meter, funcid, peak_hour, other_hours
-- A charger or a dishwasher is idle for most of a day, but has other days like this one.
HAVING peak_hour > coalesce(max(total) FILTER (abs(other_day - peak.day) BETWEEN 1 AND 30), 0);
