-- What needs attention at the points in `fresh`. `at_stake` is in the point's unit.
INSERT INTO concern BY NAME
WITH own AS MATERIALIZED (
    SELECT
        id, building, sign AS meter, part AS funcid, measure, data_type, multiplier, stamp, collect_cycle,
        coalesce(abs(value) / nullif(coverage * day_count(), 0), abs(before) / nullif(before_coverage * (first_day() - before_day()), 0)) AS daily,
        if(type_is_interval(data_type), coalesce(collect_cycle, 0), 0) * INTERVAL 1 SECOND AS lasts,
        if(stamp = 'end', last_time, last_time + lasts) AS heard_until
    FROM fresh JOIN total USING (id)
    WHERE layer = 'servicedata' AND id IN (SELECT id FROM troubled)
),
-- A gap runs from stamp to stamp, so at one end it includes an interval that is there.
gap AS (
    SELECT
        id, building, meter, funcid, daily, list_contains(getvariable('estimable_types'), data_type) AS loses_usage,
        greatest(if(stamp = 'end', time, time + lasts), period_begin()) AS since,
        least(if(stamp = 'end', time_end - lasts, time_end), watched_until()) AS until,
        abs(amount * multiplier) * seconds_between(since, until) / seconds_between(time, time_end) AS spread
    FROM watched_gap JOIN own USING (id, building)
    WHERE measure = 'usage' AND since < until
),
-- An estimate or a repair may have filled the gap, which the coverage of its days shows.
unfilled AS (
    SELECT
        id, since, until, any_value(daily) AS daily,
        least(seconds_between(since, until) / 3600, 24 * (day_of(until - INTERVAL 1 SECOND) - day_of(since) + 1 - coalesce(sum(figure.coverage), 0))) AS hours
    FROM (FROM gap WHERE loses_usage) AS gap
    LEFT JOIN (FROM servicedata_1d WHERE day BETWEEN first_day() AND day_of(watched_until())) AS figure
        ON (figure.building, figure.meter, figure.funcid) = (gap.building, gap.meter, gap.funcid)
        AND figure.day BETWEEN day_of(since) AND day_of(until - INTERVAL 1 SECOND)
    GROUP BY id, since, until
),
hole AS (
    SELECT id, 'missing' AS kind, since, until, hours, daily * hours / 24 AS at_stake FROM unfilled WHERE hours > 0.01
    UNION ALL BY NAME
    -- A register loses no usage in a gap, only when it was used.
    SELECT id, 'gap' AS kind, since, until, seconds_between(since, until) / 3600 AS hours, spread AS at_stake
    FROM gap WHERE spread IS NOT NULL AND NOT loses_usage
    UNION ALL BY NAME
    SELECT
        id, 'silent' AS kind, if(last_day IS NULL, period_begin(), greatest(heard_until, period_begin())) AS since,
        least(watched_until(), lake_clock()) AS until, seconds_between(since, until) / 3600 AS hours,
        if(measure = 'usage', daily * hours / 24, NULL) AS at_stake
    FROM silence JOIN own USING (id)
    WHERE hours > 0
    UNION ALL BY NAME
    SELECT id, 'incomplete' AS kind, local_midnight(day) AS since, local_midnight(last_day + 1) AS until, at_stake
    FROM shortfall JOIN own USING (id)
    WHERE (measure IS DISTINCT FROM 'usage' OR is_no_gap) AND until > period_begin() AND since < watched_until()
),
-- A refused file explains a hole that holds all its readings. Otherwise an outage does, which several points share.
explained AS (
    SELECT
        hole.*,
        coalesce(
            (
                SELECT min(delivery_id) FROM refused
                WHERE seconds_between(greatest(hole.since, first_time), least(hole.until, last_time)) >= 0.9 * seconds_between(first_time, last_time)
                    AND coalesce(refused.building = own.building, true)
            ),
            (
                SELECT min(cause) FROM outage
                WHERE outage.building = own.building AND outage.kind = if(hole.kind = 'silent', 'silent', 'gap')
                    AND abs(seconds_between(outage.since, hole.since)) <= slack AND abs(seconds_between(outage.until, hole.until)) <= slack
            )
        ) AS cause
    FROM hole JOIN (SELECT id, building, greatest(3600, coalesce(collect_cycle, 0)) AS slack FROM own) AS own USING (id)
    WHERE NOT EXISTS (
        FROM answered
        WHERE answered.id = hole.id AND answered.since <= hole.since + INTERVAL 1 HOUR
            AND answered.until > if(hole.kind = 'silent', hole.since, hole.until - INTERVAL 1 HOUR)
    )
),
-- Where two things overlap at one point, the one of the lower `rank` is nearer to the cause, and stands for both.
found AS MATERIALIZED (
    SELECT *, day_of(since) AS first_day, day_of(greatest(until - INTERVAL 1 SECOND, since)) AS last_day
    FROM (
        SELECT id, kind, cause, 3 AS rank, min(since) AS since, max(until) AS until, count(*) AS count, sum(hours) AS hours, sum(at_stake) AS at_stake
        FROM explained GROUP BY id, kind, cause
        -- Gaps of under an hour in all are not worth a look.
        HAVING kind <> 'gap' OR sum(hours) >= 1
        UNION ALL BY NAME
        SELECT id, kind, 2 AS rank, local_midnight(day) AS since, local_midnight(last_day + 1) AS until, at_stake, code, facts
        FROM episode SEMI JOIN own USING (id)
        WHERE NOT confirmed AND since < watched_until() AND last_day >= anomalies_since()
        UNION ALL BY NAME
        -- A step's time is that of the reading which ends it, and pending readings last until the newest one.
        -- A dial that keeps restarting is a check's matter.
        SELECT
            id, if(code IN ('jump', 'pending'), code, 'swap') AS kind, 1 AS rank, code, facts,
            if(code = 'pending', greatest(time, heard_until), time) AS until,
            if(code = 'pending', time, time - to_seconds(coalesce(collect_cycle, 1))) AS since,
            if(code = 'reset', daily * collect_cycle / 86400, abs(amount * multiplier)) AS at_stake
        FROM odd_step JOIN own USING (id)
        WHERE (code <> 'reset' OR data_type = 'Acc') AND time > period_begin() AND time <= watched_until()
            AND NOT EXISTS (FROM answered WHERE answered.id = odd_step.id AND answered.since < time AND answered.until >= time)
        QUALIFY code <> 'reset' OR count(*) OVER (PARTITION BY id) <= 3
        UNION ALL BY NAME
        -- An outlier is a symptom, where the other checks of a point find a cause.
        SELECT * EXCLUDE (daily), 'check' AS kind, if("check" = 'outliers', 1.5, 0) AS rank
        FROM finding SEMI JOIN own USING (id)
        WHERE NOT daily OR (until > period_begin() AND since < watched_until())
    )
)
SELECT * EXCLUDE (rank) FROM found
WHERE NOT EXISTS (
    FROM found AS nearer
    WHERE nearer.id = found.id AND nearer.rank < found.rank
        AND found.first_day >= nearer.first_day - 1 AND found.last_day <= nearer.last_day + 1
);
