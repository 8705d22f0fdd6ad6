-- Grain: one row per usage point, kind and episode.
-- Meaning: where a point departs from its own history, or from its baseline. Its figures are booked all the same.
-- Kind: view
-- Column day: The episode's first day.
-- Column kind: zero, stuck, level shift, night base load or unusual day.
-- Column last_day: Its last day so far.
-- Column found_on: The day whose figures first showed it.
-- Column at_stake: Usage in the episode less what was usual, in unit. Negative where usage is missing.
-- Column usual: What is usual over its days, in unit. NULL for a night base load, which is judged by its nights alone.
-- Column unit: The unit of the point's figures.
-- Column detail: The episode in a sentence.
-- Column code: Which sentence that is.
-- Column facts: The values in that sentence, as a list of texts.
-- Column confirmed: Whether a person has confirmed the figures of its first day, with repair --confirm.
WITH finding AS (
    SELECT
        building, meter, funcid, kind, day, first_day, last_day, actual, usual,
        kind = 'level shift' AND actual > usual AS has_risen,
        max(last_day) OVER (
            PARTITION BY building, meter, funcid, kind, has_risen ORDER BY first_day, day
            ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS reached
    FROM anomaly_findings_1d
    SEMI JOIN (FROM anomaly_findings_1d WHERE usual IS NOT NULL) USING (building, meter, funcid, kind)
),
numbered AS (
    SELECT
        *,
        count(*) FILTER (reached IS NULL OR first_day > reached + 1) OVER (
            PARTITION BY building, meter, funcid, kind, has_risen ORDER BY first_day, day
        ) AS number
    FROM finding
),
episode AS (
    SELECT
        building, meter, funcid, kind,
        min(first_day) AS began, max(last_day) AS ended, min(day) AS found_on,
        -- Unusual days in a row are each a finding. Of the other kinds, the longest finding speaks for the episode.
        -- A tie goes to the latest. Length and day make one number, since DuckDB 1.0 has no arg_max by a pair.
        CASE WHEN kind = 'unusual day' THEN {'actual': avg(actual), 'usual': avg(usual)}
            ELSE arg_max({'actual': actual, 'usual': usual}, (last_day - first_day) * 100000 + (day - DATE '1970-01-01')) FILTER (usual IS NOT NULL)
        END AS daily
    FROM numbered
    GROUP BY building, meter, funcid, kind, has_risen, number
    HAVING count(usual) > 0
),
sized AS (
    SELECT *, daily.actual - daily.usual AS excess, daily.actual / greatest(daily.usual, 1e-9) AS growth FROM episode
),
told AS (
    FROM sized AS own
    ANTI JOIN sized AS other
        ON other.building = own.building AND other.meter = own.meter AND other.funcid = own.funcid
        AND CASE
            WHEN own.kind IN ('zero', 'stuck') OR other.kind = 'unusual day' THEN false
            -- The way back from an episode is not another.
            WHEN own.excess * other.excess < 0 AND own.began > other.began AND abs(own.began - other.ended) <= 7
                AND own.kind <> 'unusual day' THEN true
            -- A shift or a base load that came the same way a year before is the season.
            WHEN own.kind = other.kind
                THEN own.kind IN ('level shift', 'night base load') AND own.excess * other.excess > 0
                AND abs(own.began - other.began - 365) <= 45
            WHEN own.began NOT BETWEEN other.began - 7 AND other.ended + 1 OR own.ended < other.began THEN false
            -- A leak also raises the level. It stands for both if it makes up most of the rise,
            -- or if the nights grew by twice the ratio that the days did.
            WHEN own.kind = 'level shift' AND other.kind = 'night base load'
                THEN other.excess >= 0.65 * own.excess OR other.growth >= 2 * own.growth
            WHEN own.kind = 'night base load' AND other.kind = 'level shift'
                THEN own.excess < 0.65 * other.excess AND own.growth < 2 * other.growth
            -- The first days of a rise are unusual too. A peak later on is a matter of its own.
            WHEN own.kind = 'unusual day' AND other.excess > 0 THEN own.began <= other.began + 2
            WHEN own.kind = 'unusual day' THEN other.kind IN ('zero', 'stuck')
            ELSE true
        END
),
said AS (
    SELECT
        *,
        CASE
            WHEN kind = 'zero' AND growth > 0.1 THEN 'anomaly_hours'
            WHEN kind = 'zero' THEN 'anomaly_zero'
            WHEN kind = 'stuck' THEN 'anomaly_stuck'
            WHEN kind = 'level shift' THEN 'anomaly_shift'
            WHEN kind = 'night base load' THEN 'anomaly_night'
            ELSE 'anomaly_day'
        END AS code,
        [
            CAST(began AS VARCHAR), CAST(ended AS VARCHAR),
            rtrim(rtrim(format('{:.3f}', daily.actual), '0'), '.'), rtrim(rtrim(format('{:.3f}', daily.usual), '0'), '.'),
            coalesce(' ' || nullif(data_unit, ''), '')
        ] AS facts
    FROM told
    LEFT JOIN (SELECT building, meter, funcid, data_unit FROM points) USING (building, meter, funcid)
)
SELECT
    building, meter, funcid, began AS day, kind, ended AS last_day, found_on,
    excess * (ended - began + 1) AS at_stake,
    data_unit AS unit,
    worded(code, facts) AS detail,
    CASE WHEN kind <> 'night base load' THEN daily.usual * (ended - began + 1) END AS usual,
    code, facts,
    EXISTS (
        FROM confirmed_days AS known
        WHERE known.building = said.building AND known.meter = said.meter AND known.funcid = said.funcid
            AND began BETWEEN known.day AND known.last_day
    ) AS confirmed
FROM said;
