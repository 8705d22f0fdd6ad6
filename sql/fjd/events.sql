-- Grain: one row per thing that happened to a point's readings.
-- Meaning: gaps, faults and conflicts, with what was done about each.
-- Kind: view
-- Column kind: gap, glitch, rollover, reset, swap, jump, topup or conflict.
-- Column time: When it begins.
-- Column time_end: When it ends.
-- Column amount: The movement booked across it, in dial units.
-- Column estimated: Whether that movement is an estimate.
-- Column detail: What happened, in words.
WITH event AS (
    SELECT
        building, meter, funcid, time, time_end,
        CASE
            WHEN kind IN (1, 2, 3) THEN 'glitch' WHEN kind = 4 THEN 'gap' WHEN kind = 10 THEN 'rollover'
            WHEN kind = 11 THEN 'reset' WHEN kind IN (5, 12, 15) THEN 'swap' WHEN kind = 13 THEN 'jump' ELSE 'topup'
        END AS kind,
        amount,
        kind IN (12, 13, 14) AS estimated,
        CASE kind
            WHEN 1 THEN format('{} reading(s) set aside: the dial left {} for {} and did not stay', readings, from_value, to_value)
            WHEN 2 THEN format('{} reading(s) from {} on book nothing until a later one settles them', readings, to_value)
            WHEN 3 THEN format('{} leading zero(s) dropped', readings)
            WHEN 4 THEN format('the dial froze at {} for {} reading(s); its catch-up is spread over the standstill', to_value, readings)
            WHEN 5 THEN 'a swap record is not used, because the readings around it contradict it'
            WHEN 10 THEN format('the dial wrapped from {} to {}', from_value, to_value)
            WHEN 11 THEN format('the dial restarted, from {} to {}', from_value, to_value)
            WHEN 12 THEN format('the dial went from {} to {} with no swap record; that step is estimated', from_value, to_value)
            WHEN 13 THEN format('the dial leapt from {} to {}; that step is estimated', from_value, to_value)
            WHEN 14 THEN format('the balance rose from {} to {}; the usage in that step is estimated', from_value, to_value)
            WHEN 15 THEN format('recorded: the old meter ended at {} and the new one began at {}', from_value, to_value)
        END AS detail,
        day, local_time
    FROM fjd_verdicts
    WHERE fjd_verdicts.kind <> 0
    UNION ALL
    SELECT
        building, meter, funcid, time, time_end, 'gap', amount, false,
        format('no usable reading for {:.2f} hours', seconds_between(time, time_end) / 3600) || coalesce('; ' || method, ''),
        day, local_time
    FROM fjd_gaps
    UNION ALL
    SELECT
        building, meter, funcid, receivetime, receivetime, 'conflict', NULL, false,
        format('{} from delivery {} line {} gave way to {}', data, delivery_id, line, data_in_force),
        day, local_time
    FROM (
        SELECT * REPLACE (CAST(data AS VARCHAR) AS data, CAST(data_in_force AS VARCHAR) AS data_in_force)
        FROM original_superseded WHERE data <> data_in_force
        UNION ALL
        SELECT * FROM original_text_superseded WHERE data <> data_in_force
    )
)
SELECT building, meter, funcid, time, kind, detail, time_end, amount, estimated, day, local_time FROM event;
