-- Each subject's baseline: one whose formula names it alone, or whose usage equals the subject's on all their days.
INSERT INTO baseline_day
WITH counted AS MATERIALIZED (
    SELECT building, name, day, actual, expected FROM baseline_counted_days
    WHERE day BETWEEN first_day() AND last_day() AND expected IS NOT NULL
),
computed AS MATERIALIZED (
    SELECT id, building, day, data_value FROM figure_1d JOIN subject USING (layer, building, sign, part)
    WHERE layer <> 'servicedata' AND day BETWEEN first_day() AND last_day() AND building IN (SELECT building FROM counted)
),
candidate AS (
    SELECT DISTINCT id, building, name FROM computed JOIN counted USING (building, day)
    WHERE round(data_value, 3) = round(actual, 3) AND actual <> 0
),
matched AS (
    SELECT id, building, name, 1 AS weight
    FROM candidate JOIN computed USING (id, building) JOIN counted USING (building, name, day)
    GROUP BY ALL
    HAVING bool_and(abs(data_value - actual) <= 1e-6 * abs(actual))
    UNION ALL
    SELECT id, setting.building, setting.name, written.weight
    FROM baseline_settings AS setting
    JOIN baseline_terms AS written ON written.building = setting.building AND written.sign = setting.name AND written.part = 'usage'
    JOIN subject ON (subject.layer, subject.building, subject.sign, subject.part) = (setting.layer, setting.source_building, setting.sign, setting.part)
),
chosen AS (
    SELECT DISTINCT ON (id) id, building, name, weight, meets_guideline
    FROM matched JOIN baselines USING (building, name)
    ORDER BY meets_guideline DESC, time_end DESC, name
)
SELECT id, name, meets_guideline, day, actual / weight, expected / weight FROM chosen JOIN counted USING (building, name);
