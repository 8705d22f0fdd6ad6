-- Carbon for the subjects in `fresh`, over the days that have both usage and a factor.
UPDATE total SET carbon = emitted.carbon, coal = emitted.coal, carbon_coverage = emitted.days / day_count()
FROM (
    SELECT
        wanted.id, sum(carbon_kg) AS carbon, sum(standard_coal_kg) FILTER (carbon_kg IS NOT NULL) AS coal,
        sum(coverage) FILTER (carbon_kg IS NOT NULL) AS days
    FROM (
        SELECT account.id, layer, building, sign, part
        FROM account SEMI JOIN fresh USING (id) JOIN subject ON subject.id = account.account
    ) AS wanted
    JOIN emissions_1d USING (layer, building, sign, part)
    JOIN (FROM figure_1d WHERE layer <> 'servicedata') USING (layer, building, sign, part, day)
    WHERE day BETWEEN first_day() AND last_day()
    GROUP BY ALL
) AS emitted
WHERE emitted.id = total.id;
