-- Grain: one row per thing that screening found; of a point's evidence that it has another type, only the first.
-- Meaning: sentinels, impossible values, wrong clocks, changes of unit and better types, each with its remedy.
-- Kind: view
-- Column kind: A code; verdict_name(kind) gives it in words.
-- Column time: When it begins.
-- Column detail: What was found, in words.
-- Column code: Which sentence that is.
-- Column facts: The values in that sentence, as a list of texts.
-- Column remedy: What settles it; NULL if nothing needs doing.
WITH odd_step AS (
    SELECT building, meter, funcid, time, from_value, to_value, day, amount < 0 AS falls
    FROM fjd_verdicts
    SEMI JOIN (FROM point_settings WHERE data_type = 'Acc') USING (building, meter, funcid)
    WHERE verdict_name(kind) IN ('backflow', 'setback', 'reset', 'restart')
),
-- A dial has a habit if, within two weeks, it runs backward on three days or restarts three times.
habit AS (
    SELECT
        building, meter, funcid, verdict_for_habit(falls) AS kind,
        time AS time_begin, time AS time_end, time, from_value, to_value
    FROM (SELECT DISTINCT ON (building, meter, funcid, falls, CASE WHEN falls THEN day ELSE time END) * FROM odd_step ORDER BY time)
    QUALIFY lead(day, 2) OVER (PARTITION BY building, meter, funcid, falls ORDER BY day) < day + 14
),
finding AS (
    SELECT DISTINCT ON (building, meter, funcid, kind, time_begin)
        building, meter, funcid, kind, time_begin, time_end, readings, from_value, to_value, amount
    FROM (FROM fjd_screening UNION ALL FROM fjd_traits UNION ALL BY NAME FROM habit)
    WHERE verdict_event(kind) IS NOT NULL
    ORDER BY time_end DESC, time
),
first_of_type AS (
    SELECT
        *, verdict_name(kind) AS code,
        CASE
            WHEN code IN ('sentinel', 'impossible', 'over_max_rate', 'wrong_clock') THEN [readings::VARCHAR, to_value::VARCHAR]
            WHEN code = 'long_gap' THEN [format('{:.0f}', seconds_between(time_begin, time_end) / 86400), from_value::VARCHAR, to_value::VARCHAR]
            ELSE [from_value, to_value, amount]::VARCHAR[]
        END AS facts
    FROM finding
    -- A long gap that only a misdated reading opens is not listed beside it.
    ANTI JOIN (FROM finding WHERE verdict_name(kind) = 'wrong_clock') AS misdated
        ON (misdated.building, misdated.meter, misdated.funcid) = (finding.building, finding.meter, finding.funcid)
        AND verdict_name(finding.kind) = 'long_gap'
        AND (misdated.time_end = finding.time_begin OR misdated.time_begin = finding.time_end)
    QUALIFY verdict_event(kind) <> 'type' OR row_number() OVER (
        PARTITION BY building, meter, funcid, verdict_event(kind) ORDER BY kind, time_begin
    ) = 1
)
SELECT
    building, meter, funcid, time_begin AS time, time_end, kind, readings,
    worded(code, facts) AS detail,
    CASE verdict_name(kind)
        WHEN 'sentinel' THEN 'fill the gap with repair --estimate, or confirm the value with repair --reading --override'
        WHEN 'impossible' THEN 'fill the gap with repair --estimate, or declare a max_rate that admits the value'
        WHEN 'over_max_rate' THEN 'fill the gap with repair --estimate, or raise max_rate'
        WHEN 'wrong_clock' THEN 'send it again with the right time, and repair --set-aside this one'
        WHEN 'long_gap' THEN 'repair --set-aside the reading whose date is wrong, or give readings in between with repair --reading --override'
        WHEN 'unit_change' THEN 'give the point dated rows in registry/points, each with its unit; the same in both confirms that it did not change'
        WHEN 'runs_backward' THEN 'give it the data_type Net'
        WHEN 'keeps_restarting' THEN 'give it the data_type Resetting'
    END AS remedy,
    CAST(timezone(lake_zone(), time_begin) AS DATE) AS day, timezone(lake_zone(), time_begin) AS local_time, code, facts
FROM first_of_type;
