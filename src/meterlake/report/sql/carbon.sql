-- Carbon for the subjects in `fresh`, over the days that have both usage and a factor.
UPDATE total SET
    carbon = emitted.carbon, coal = emitted.coal, carbon_coverage = emitted.days / day_count(),
    last_year_carbon = if(emitted.days_a_year_ago >= 0.99 * last_year_days(), emitted.a_year_ago, NULL)
FROM (
    SELECT
        wanted.id, sum(carbon_kg) FILTER (span = 'now') AS carbon, sum(standard_coal_kg) FILTER (span = 'now') AS coal,
        sum(coverage) FILTER (span = 'now') AS days,
        sum(carbon_kg) FILTER (span = 'last year') AS a_year_ago, sum(coverage) FILTER (span = 'last year') AS days_a_year_ago
    FROM (
        SELECT account.id, layer, building, sign, part
        FROM account SEMI JOIN fresh USING (id) JOIN subject ON subject.id = account.account
    ) AS wanted
    JOIN emissions_1d USING (layer, building, sign, part)
    JOIN (FROM figure_1d WHERE layer <> 'servicedata') USING (layer, building, sign, part, day)
    JOIN compared_day USING (day)
    WHERE day BETWEEN earliest_day() AND last_day() AND span <> 'before' AND carbon_kg IS NOT NULL
    GROUP BY ALL
) AS emitted
WHERE emitted.id = total.id;
