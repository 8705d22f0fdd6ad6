-- What needs attention at the points in `fresh`. `at_stake` is in the point's unit.
INSERT INTO concern BY NAME
WITH own AS MATERIALIZED (
    SELECT
        id, building, sign AS meter, part AS funcid, measure, data_type, multiplier, stamp, collect_cycle, coverage,
        coalesce(abs(value) / nullif(coverage * day_count(), 0), abs(before) / nullif(before_coverage * (first_day() - before_day()), 0)) AS daily,
        if(type_is_interval(data_type), coalesce(collect_cycle, 0), 0) * INTERVAL 1 SECOND AS lasts,
        greatest(if(stamp = 'end', first_time - lasts, first_time), period_begin()) AS heard_from,
        least(if(stamp = 'end', last_time, last_time + lasts), period_end()) AS heard_until
    FROM fresh JOIN total USING (id)
    WHERE layer = 'servicedata'
),
gap AS (
    SELECT
        id, count(*) AS count, greatest(min(time), period_begin()) AS since, least(max(time_end), period_end()) AS until,
        sum(seconds_between(greatest(time, period_begin()), least(time_end, period_end()))) / 3600 AS hours,
        sum(abs(amount * multiplier) * seconds_between(greatest(time, period_begin()), least(time_end, period_end())) / seconds_between(time, time_end)) AS spread
    FROM fjd_gaps JOIN own USING (building, meter, funcid)
    WHERE time < period_end() AND time_end > period_begin() AND measure = 'usage'
    GROUP BY id
),
hole AS (
    -- On the wall clock, since coverage counts every day as one.
    SELECT *, least(hours, seconds_between(timezone(lake_zone(), heard_from), timezone(lake_zone(), heard_until)) / 3600 - 24 * coverage * day_count()) AS missing_hours,
        to_seconds(ceil(3600 * missing_hours - 1e-3)) AS missing
    FROM gap JOIN own USING (id)
    WHERE list_contains(getvariable('estimable_types'), data_type)
),
timed AS (
    -- A gap runs from stamp to stamp, so at one end it includes an interval that is there.
    SELECT
        id, 'missing' AS kind, if(count = 1 AND stamp IS DISTINCT FROM 'end', until - missing, since) AS since,
        if(count = 1 AND stamp = 'end', hole.since + missing, until) AS until, count, missing_hours AS hours, daily * missing_hours / 24 AS at_stake
    FROM hole WHERE missing_hours > 0.01
    UNION ALL BY NAME
    -- A register loses no usage in a gap, only when it was used. Under an hour in all, that is not worth a look.
    SELECT id, 'gap' AS kind, since, until, count, hours, spread AS at_stake FROM gap WHERE spread IS NOT NULL AND hours >= 1
    UNION ALL BY NAME
    -- A verdict's time is that of the reading which ends the step. A dial that keeps restarting is a check's matter.
    SELECT
        id, if(verdict_name(kind) = 'jump', 'jump', 'swap') AS kind, time - to_seconds(coalesce(collect_cycle, 1)) AS since, time AS until,
        if(verdict_name(kind) = 'reset', daily * collect_cycle / 86400, abs(amount * multiplier)) AS at_stake
    FROM fjd_verdicts AS verdict JOIN own USING (building, meter, funcid)
    WHERE (verdict_name(kind) IN ('unrecorded_swap', 'jump') OR (verdict_name(kind) = 'reset' AND data_type = 'Acc'))
        AND time > period_begin() AND time <= period_end() AND NOT EXISTS (
        FROM repairs AS repair
        WHERE (repair.building, repair.meter, repair.funcid) = (verdict.building, verdict.meter, verdict.funcid)
            AND repair.kind = 'usage' AND repair.time < verdict.time AND repair.time_end >= verdict.time
            AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
    )
    QUALIFY verdict_name(verdict.kind) <> 'reset' OR count(*) OVER (PARTITION BY id) <= 3
    UNION ALL BY NAME
    SELECT
        id, 'silent' AS kind, if(last_day IS NULL, period_begin(), greatest(heard_until, period_begin())) AS since,
        least(period_end(), lake_clock()) AS until, seconds_between(since, until) / 3600 AS hours,
        if(measure = 'usage', daily * hours / 24, NULL) AS at_stake
    FROM silence JOIN own USING (id)
    WHERE hours > 0
)
SELECT *, CAST(timezone(lake_zone(), since) AS DATE) AS first_day, CAST(timezone(lake_zone(), greatest(until - INTERVAL 1 SECOND, since)) AS DATE) AS last_day
FROM timed
UNION ALL BY NAME
SELECT id, kind, day AS first_day, last_day, at_stake, usual AS amount
FROM (FROM episode SEMI JOIN own USING (id) WHERE day <= last_day() AND last_day >= first_day());
