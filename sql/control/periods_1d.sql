-- Grain: one row per slot of the base grid.
-- Meaning: the period of this grid that each slot lies in. Join on slot_time to group by local periods.
-- Kind: view
-- Grids: all
-- Column slot_time: The start of a slot of the base grid.
-- Column seconds: The period's length.
-- Column previous_time: The start of the period before.
WITH slot AS (
    SELECT
        *,
        unnest(range(epoch_us(day_begin), epoch_us(day_end), coalesce(grid_seconds(lake_grid()), 200000) * 1000000::BIGINT)) AS at_us,
        grid_seconds('1d') * 1000000::BIGINT AS step_us,
        CASE WHEN ends_with('1d', 'mo') THEN CAST(date_trunc('month', day) AS DATE) ELSE day END AS first_day,
        CASE WHEN ends_with('1d', 'mo') THEN INTERVAL 1 MONTH ELSE INTERVAL 1 DAY END AS whole,
        epoch_us(local_midnight(first_day)) AS whole_begin_us,
        epoch_us(local_midnight(first_day + whole)) AS whole_end_us,
        epoch_us(local_midnight(first_day - whole)) AS whole_before_us
    FROM lake_days
),
period AS (
    SELECT *, coalesce(at_us - (at_us - whole_begin_us) % step_us, whole_begin_us) AS begin_us FROM slot
)
SELECT
    make_timestamptz(at_us) AS slot_time,
    make_timestamptz(begin_us) AS data_time,
    first_day AS day,
    (least(begin_us + step_us, whole_end_us) - begin_us) / 1e6 AS seconds,
    make_timestamptz(coalesce(begin_us - step_us, whole_before_us)) AS previous_time
FROM period;
