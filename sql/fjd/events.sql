-- Grain: one row per thing that happened to a point's readings.
-- Meaning: gaps, faults and conflicts, with what was done about each.
-- Kind: view
-- Column kind: gap, glitch, rollover, reset, swap, jump, backflow, unsure, close_call, topup, clock, unit, type, overlap, estimate, withheld or conflict.
-- Column time: When it begins.
-- Column time_end: When it ends.
-- Column amount: The movement booked across it, in dial units; for an estimate, the usage.
-- Column estimated: Whether that movement is an estimate.
-- Column detail: What happened, in English.
-- Column code: Which sentence that is. Codes keep their meaning.
-- Column facts: The values in that sentence, as a list of texts.
WITH event AS (
    SELECT
        building, meter, funcid, time, time_end,
        verdict_event(verdict.kind) AS kind,
        amount,
        verdict_is_estimate(verdict.kind) AS estimated,
        CASE WHEN verdict_name(verdict.kind) = 'glitch' AND from_value IS NULL THEN 'first_glitch' ELSE verdict_name(verdict.kind) END AS code,
        CASE
            WHEN code = 'glitch' THEN [readings::VARCHAR, from_value::VARCHAR, to_value::VARCHAR]
            WHEN code IN ('first_glitch', 'pending', 'leading_zeros') THEN [readings::VARCHAR, to_value::VARCHAR]
            WHEN code = 'frozen' THEN [to_value::VARCHAR, readings::VARCHAR]
            WHEN code = 'recorded_top_up' THEN [from_value, to_value, round(amount + to_value - from_value, 6)]::VARCHAR[]
            ELSE [from_value, to_value]::VARCHAR[]
        END AS facts,
        day, local_time
    FROM fjd_verdicts AS verdict
    ANTI JOIN (
        SELECT building, meter, funcid, time_begin AS time FROM fjd_traits WHERE verdict_name(kind) = 'rescaled'
    ) USING (building, meter, funcid, time)
    WHERE verdict_event(verdict.kind) IS NOT NULL
    UNION ALL
    SELECT
        building, meter, funcid, make_timestamptz(min(reach_begin)), max(time), 'unsure', sum(amount), false,
        'unsure', [arg_min(from_value, time), arg_max(to_value, time)]::VARCHAR[],
        CAST(timezone(lake_zone(), make_timestamptz(min(reach_begin))) AS DATE), timezone(lake_zone(), make_timestamptz(min(reach_begin)))
    FROM (
        SELECT *, count(*) FILTER (is_first) OVER (PARTITION BY building, meter, funcid ORDER BY time) AS stretch
        FROM (
            SELECT *, reach_begin IS DISTINCT FROM lag(reach_end) OVER (PARTITION BY building, meter, funcid ORDER BY time) AS is_first
            FROM fjd_verdicts WHERE verdict_name(kind) = 'unsure'
        )
    )
    GROUP BY building, meter, funcid, stretch
    UNION ALL
    SELECT building, meter, funcid, time, time_end, verdict_event(kind), NULL, false, code, facts, day, local_time FROM findings
    UNION ALL
    SELECT building, meter, funcid, time, time_end, 'withheld', NULL, false, code, facts, day, local_time FROM withheld_usage
    UNION ALL
    SELECT
        building, meter, funcid, time, time_end, 'gap', amount, false,
        CASE WHEN method IS NULL THEN 'gap' ELSE 'filled_gap' END,
        [format('{:.2f}', seconds_between(time, time_end) / 3600), method],
        day, local_time
    FROM fjd_gaps
    UNION ALL
    SELECT
        building, meter, funcid, min(time_begin), max(time_end), 'overlap', NULL, bool_or(kind = 'part'),
        CASE WHEN bool_or(kind = 'part') THEN 'part_overlap' ELSE 'overlap' END, [delivery_id, replaced_by],
        CAST(timezone(lake_zone(), min(time_begin)) AS DATE), timezone(lake_zone(), min(time_begin))
    FROM fjd_overlaps WHERE replaced_by IS NOT NULL
    GROUP BY building, meter, funcid, delivery_id, replaced_by, day
    UNION ALL
    SELECT
        building, meter, funcid, time, time_end, 'estimate', amount, amount IS NOT NULL,
        CASE WHEN models IS NULL THEN 'not_estimated' ELSE 'estimated' END, [models],
        day, local_time
    FROM fjd_estimates
    UNION ALL
    SELECT
        building, meter, funcid, receivetime, receivetime, 'conflict', NULL, false,
        'conflict', [data, delivery_id, line::VARCHAR, data_in_force],
        day, local_time
    FROM (
        SELECT * REPLACE (CAST(data AS VARCHAR) AS data, CAST(data_in_force AS VARCHAR) AS data_in_force)
        FROM original_superseded WHERE data <> data_in_force
        UNION ALL
        SELECT * FROM original_text_superseded WHERE data <> data_in_force
    )
)
SELECT building, meter, funcid, time, kind, worded(code, facts) AS detail, time_end, amount, estimated, day, local_time, code, facts
FROM event;
