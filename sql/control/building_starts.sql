-- Grain: one row per building that has been heard.
-- Meaning: from when its listed points are expected to send. A building starts anew after a gap that is too long to fill.
-- Kind: view
-- Column building_first: Its first reading since it last started.
-- Column is_current: Whether it was heard within such a gap of the lake's newest reading.
SELECT building, max(first_time) FILTER (is_start) AS building_first, bool_or(is_current) AS is_current
FROM (
    SELECT
        building, first_time,
        coalesce(seconds_between(
            max(last_time) OVER (PARTITION BY building ORDER BY first_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            first_time
        ) > longest_gap(), true) AS is_start,
        seconds_between(last_time, max(last_time) OVER ()) <= longest_gap() AS is_current
    FROM building_spans
)
GROUP BY building;
