-- Each calendar month of the subjects in {ids}. A sum's month is whole if it has as many parts as its fullest month.
WITH source AS (
    SELECT id, id AS leaf FROM subject WHERE id IN {ids} AND layer LIKE '%data'
    UNION ALL
    SELECT id, leaf FROM leaf JOIN subject USING (id) WHERE id IN {ids} AND layer IN ('meters', 'buildings')
)
SELECT
    source.id AS owner, strftime(any_value(day), '%Y-%m') AS month, sum(data_value) AS value,
    sum(coverage) / max(count(*)) OVER (PARTITION BY source.id) AS coverage,
    sum(measured_share) / max(count(*)) OVER (PARTITION BY source.id) AS measured
FROM source JOIN subject ON subject.id = leaf JOIN figure_1mo USING (layer, building, sign, part)
WHERE day BETWEEN date_trunc('month', last_day()) - INTERVAL 23 MONTH AND last_day()
GROUP BY source.id, day
