-- Grain: one row per building and day, in UTC, on which a stretch of point_spans begins.
-- Meaning: when each building was heard. It is all that a point's duty and silence need to know of other points.
-- Kind: view
-- Shared: yes
-- Shards: merged
-- Column first_time: The first reading of those stretches.
-- Column last_time: Their last reading.
SELECT building, min(first_time) AS first_time, max(last_time) AS last_time
FROM point_spans
GROUP BY building, epoch_us(first_time) // 86400000000;
