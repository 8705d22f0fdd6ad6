-- Check: no hour holds more than 20 times the mean of the day's other hours with usage. Such usage is booked all the same.
-- Layer: servicedata
-- Daily: yes
SELECT
    day, building, meter, funcid,
    max(data_value) AS peak_hour,
    (sum(data_value) - peak_hour) / (count(*) - 1) AS other_hours
FROM servicedata_1h
WHERE additive AND data_value > 0 AND coverage > 0.5
GROUP BY day, building, meter, funcid
HAVING count(*) > 3 AND peak_hour > 20 * other_hours;
