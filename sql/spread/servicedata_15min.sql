-- Grain: one row per period of this grid that has a value, for each point that is stored on a coarser one.
-- Meaning: an even part of the usage in the time that its stored slot covers, or the same mean.
-- Grids: spread
WITH stored AS (
    -- The next coarser grid, unless that is the day.
    SELECT figure.*, '1h' AS grid, coalesce(lacks_before, 0) AS lacks_before, coalesce(lacks_after, 0) AS lacks_after
    FROM servicedata_1h AS figure
    SEMI JOIN (FROM point_grids WHERE grid = '1h' AND '1h' <> '1d') USING (building, meter, funcid)
    LEFT JOIN (FROM fjd_stored_1h WHERE lacks_before + lacks_after > 0) USING (building, meter, funcid, data_time)
    UNION ALL
    SELECT figure.*, '1d', coalesce(lacks_before, 0), coalesce(lacks_after, 0)
    FROM servicedata_1d AS figure
    SEMI JOIN (FROM point_grids WHERE grid = '1d') USING (building, meter, funcid)
    LEFT JOIN (FROM fjd_stored_1d WHERE lacks_before + lacks_after > 0) USING (building, meter, funcid, data_time)
),
period AS (
    SELECT slot_time, data_time, seconds, '1h' AS grid FROM periods_1h WHERE '1h' <> '1d'
    UNION ALL
    SELECT slot_time, data_time, seconds, '1d' FROM periods_1d
),
part AS (
    SELECT
        period.grid, period.data_time AS period_time, period.seconds AS period_seconds,
        slot.slot_time, slot.seconds, seconds_between(period.data_time, slot.slot_time) AS seconds_before
    FROM period
    JOIN periods_15min AS slot ON slot.slot_time = period.slot_time
    WHERE slot.slot_time = slot.data_time
),
placed AS (
    SELECT
        stored.*, slot_time, period_seconds / seconds AS parts,
        period_seconds - lacks_before - lacks_after AS covered,
        covered_within(seconds_before - lacks_before, covered) AS since,
        covered_within(seconds_before + seconds - lacks_before, covered) AS until,
        (until - since) / covered AS share
    FROM stored
    JOIN part ON part.period_time = stored.data_time AND part.grid = stored.grid
)
SELECT
    * REPLACE (
        slot_time AS data_time,
        CASE WHEN additive THEN data_value * share ELSE data_value END AS data_value,
        flag_of_part(data_flag) AS data_flag,
        coverage_of_part(coverage, parts, share) AS coverage,
        coverage_of_part(measured_share, parts, share) AS measured_share,
        gap_edges_of_part(gap_edges, since, covered - until) AS gap_edges
    )
FROM placed
WHERE since < until;
