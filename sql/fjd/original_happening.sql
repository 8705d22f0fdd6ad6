-- Grain: one row per building, time and text.
-- Meaning: the texts that came in messages and name no meter, such as a collector's own notices. A repeat counts once.
-- Kind: view
SELECT DISTINCT ON (building, receivetime, data) building, receivetime, data, delivery_id, line, day, local_time
FROM happening_lines
ORDER BY building, receivetime, data, delivery_id, line;
