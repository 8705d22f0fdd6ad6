-- Grain: one row per point and local day on which it is expected to send, up to the lake's clock.
-- Meaning: usable readings against those that its collect cycle calls for. A day with none is 0, not absent.
-- Kind: view
-- Column expected: Readings due so far; NULL where the cycle is unknown or longer than a day.
-- Column completeness: received / expected, 0 to 1. With a cycle over a day: 1 unless a reading is missing or overdue.
-- Column threshold: The point's min_completeness, or else the project's.
-- Column complete: Whether completeness reaches the threshold.
-- Column ended: Whether the day was over at the lake's clock.
WITH building_start AS (
    SELECT building, min(first_time) AS building_first FROM point_activity GROUP BY building
),
duty AS (
    SELECT
        building, meter, funcid, last_time,
        setting.collect_cycle AS declared_cycle,
        activity.collect_cycle AS latest_cycle,
        coalesce(min_completeness, lake_threshold()) AS threshold,
        epoch_us(CASE
            WHEN listed THEN coalesce(building_first, lake_first)
            ELSE first_time
        END) - CASE WHEN stamp = 'end' THEN coalesce(declared_cycle, latest_cycle, 0) * 1000000::BIGINT ELSE 0 END AS heard_us,
        greatest(epoch_us(time_begin), heard_us) AS since_us,
        least(epoch_us(time_end), greatest(epoch_us(lake_clock()), epoch_us(last_time) + (stamp IS DISTINCT FROM 'end')::INT)) AS until_us
    FROM point_settings AS setting
    LEFT JOIN point_activity AS activity USING (building, meter, funcid)
    LEFT JOIN building_start USING (building)
    CROSS JOIN (SELECT min(building_first) AS lake_first FROM building_start)
    WHERE type_is_numeric(data_type) AND NOT pulse
),
due AS (
    SELECT
        building, meter, funcid, day, day_begin, day_end, last_time, latest_cycle,
        sum(least(until_us, epoch_us(day_end)) - greatest(since_us, epoch_us(day_begin))) / 1e6 AS seconds,
        max(declared_cycle) AS declared_cycle,
        min(threshold) AS threshold
    FROM duty
    JOIN lake_days ON since_us < epoch_us(day_end) AND until_us > epoch_us(day_begin)
    WHERE heard_us IS NOT NULL AND since_us < until_us
    GROUP BY ALL
),
counted AS (
    SELECT
        due.*,
        coalesce(reception.received, 0) AS heard,
        coalesce(reception.collect_cycle, declared_cycle, latest_cycle) AS cycle,
        CASE WHEN cycle < 86400 THEN greatest(ceil(seconds / cycle - 1e-3), 1) WHEN cycle < 95000 THEN 1 END AS expected,
        CASE
            WHEN expected IS NOT NULL THEN least(heard / expected, 1)
            WHEN heard > 0 OR measured_share > 0 THEN 1
            WHEN seconds_between(last_time, day_begin) BETWEEN 0 AND gap_cycles() * cycle THEN 1
            ELSE 0
        END AS completeness
    FROM due
    LEFT JOIN reception_1d AS reception USING (building, meter, funcid, day)
)
SELECT
    building, meter, funcid, day, day_begin AS data_time, CAST(day AS TIMESTAMP) AS local_time,
    CAST(expected AS BIGINT) AS expected, heard AS received, completeness, threshold,
    completeness >= threshold AS complete, day_end <= lake_clock() AS ended
FROM counted;
