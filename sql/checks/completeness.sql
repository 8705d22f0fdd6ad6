-- Check: on a day that has ended, every point reaches its completeness threshold.
-- Layer: fjd
-- Daily: yes
SELECT day, building, meter, funcid, received, expected, round(completeness, 3) AS completeness
FROM completeness
WHERE ended AND NOT complete;
