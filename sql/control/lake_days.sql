-- Grain: one row per local day, in every month from the lake's first figure to its last figure or its clock.
-- Meaning: where each day begins and ends.
-- Kind: view
-- Column day_begin: Local midnight.
-- Column day_end: The next local midnight.
SELECT CAST(day AS DATE) AS day, local_midnight(day) AS day_begin, local_midnight(day + INTERVAL 1 DAY) AS day_end
FROM range(
    date_trunc('month', timezone(lake_zone(), least(lake_first_time(), lake_clock()))),
    date_trunc('month', timezone(lake_zone(), greatest(lake_last_time(), lake_clock()))) + INTERVAL 1 MONTH,
    INTERVAL 1 DAY
) AS days (day);
