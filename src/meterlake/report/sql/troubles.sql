-- What is wrong with the points in one version of the lake, whatever the period. `offence` has been filled before.

CREATE MACRO day_of(instant) AS CAST(timezone(lake_zone(), instant) AS DATE);

CREATE TABLE episode AS
SELECT id, kind, day, last_day, at_stake, usual, code, facts, coalesce(confirmed, false) AS confirmed
FROM anomalies JOIN point USING (building, meter, funcid);

CREATE TABLE silence AS
SELECT id, building, last_day FROM point_silence JOIN point USING (building, meter, funcid) WHERE others_go_on;

CREATE TABLE shortfall AS
SELECT id, day, last_day, at_stake, late_since IS NOT NULL OR withheld_days > 0 AS is_no_gap
FROM completeness_episodes JOIN point USING (building, meter, funcid);

CREATE TABLE odd_step AS
SELECT
    id, time, amount, verdict_name(kind) AS code,
    if(code = 'pending', [readings::VARCHAR, to_value::VARCHAR], [from_value, to_value]::VARCHAR[]) AS facts
FROM fjd_verdicts JOIN point USING (building, meter, funcid)
WHERE code IN ('unrecorded_swap', 'jump', 'reset', 'pending');

-- The times for which a person has given the usage, or has said that the figures stand.
CREATE TABLE answered AS
SELECT id, time AS since, time_end AS until FROM repairs JOIN point USING (building, meter, funcid)
WHERE kind IN ('usage', 'confirm') AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke');

CREATE TABLE finding AS
SELECT
    id, "check", daily, code, facts, example, timezone(lake_zone(), since) AS since, timezone(lake_zone(), until) AS until
FROM offence JOIN point USING (building, meter, funcid);
