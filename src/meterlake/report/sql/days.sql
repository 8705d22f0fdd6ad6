-- The days of the subjects in `fresh`.
INSERT INTO day_total
WITH source AS (
    SELECT id, layer, building, sign, part, 1 AS due FROM fresh WHERE layer NOT IN ('meters', 'buildings')
    UNION ALL
    SELECT sum.id, own.layer, own.building, own.sign, own.part, count(*) OVER (PARTITION BY sum.id)
    FROM fresh AS sum JOIN leaf USING (id) JOIN subject AS own ON own.id = leaf JOIN total ON total.id = leaf
    WHERE sum.layer IN ('meters', 'buildings') AND is_due
)
SELECT id, day, sum(data_value), sum(coverage) / any_value(due), sum(measured_share) / any_value(due)
FROM figure_1d JOIN source USING (layer, building, sign, part)
WHERE day BETWEEN first_day() AND last_day()
GROUP BY ALL;
