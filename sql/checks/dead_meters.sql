-- Check: no meter was replaced after counting nothing for a week or more, and for twice as long as it ever did before.
--   Such a meter had probably died, and its last days are booked as zero. Each month of the standstill is a row.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_verdicts
WITH replaced AS MATERIALIZED (
    SELECT building, meter, funcid, local_time AS replaced_at, CAST(timezone(lake_zone(), make_timestamptz(reach_begin + 1)) AS DATE) AS end_day
    FROM fjd_verdicts
    SEMI JOIN (FROM point_settings WHERE NOT pulse AND data_type IN ('Acc', 'Net')) USING (building, meter, funcid)
    WHERE verdict_name(kind) IN ('recorded_swap', 'unrecorded_swap', 'jump', 'reset')
),
moved AS (
    SELECT *, day - lag(day) OVER (PARTITION BY building, meter, funcid, replaced_at ORDER BY day) - 1 AS rest
    FROM replaced JOIN (SELECT building, meter, funcid, day FROM servicedata_1d WHERE abs(data_value) > 1e-9) USING (building, meter, funcid)
    WHERE day < end_day
),
dead AS (
    SELECT building, meter, funcid, replaced_at, end_day, max(day) + 1 AS first_day
    FROM moved GROUP BY building, meter, funcid, replaced_at, end_day
    HAVING end_day - first_day >= greatest(7, 2 * coalesce(max(rest), 0))
),
unsettled AS (
    SELECT
        *, unnest(range(date_trunc('month', first_day), CAST(end_day AS TIMESTAMP), INTERVAL 1 MONTH)) AS month,
        ['repair', concat_ws('/', building, meter, funcid), '--time', CAST(first_day AS VARCHAR), '--until'] AS words
    FROM dead
    WHERE NOT EXISTS (
        FROM repairs AS repair
        WHERE (repair.building, repair.meter, repair.funcid) = (dead.building, dead.meter, dead.funcid)
            AND repair.kind = 'usage' AND repair.override AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
            AND repair.time < local_midnight(end_day) AND repair.time_end >= local_midnight(end_day)
    )
)
SELECT
    building, meter, funcid, greatest(month, first_day) AS local_time,
    'dead_meter' AS _code, [first_day, CAST(replaced_at AS DATE)]::VARCHAR[] AS _facts, worded(_code, _facts) AS detail,
    CAST(first_day AS TIMESTAMP) AS _since, CAST(end_day AS TIMESTAMP) AS _until,
    format(
        'if it was dead, run {} or, if nothing was used, {}',
        offer(words || [CAST(end_day + 1 AS VARCHAR), '--estimate', '--override', '--reason', 'a dead meter']),
        offer(words || [CAST(end_day AS VARCHAR), '--usage', '0', '--override', '--reason', 'nothing was used'])
    ) AS remedy
FROM unsettled;
