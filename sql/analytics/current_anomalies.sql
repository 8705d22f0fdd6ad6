-- Grain: one row per usage point, kind and episode.
-- Meaning: the anomalies that lasted into the lake's newest week of figures, or were found in it, and that nobody has confirmed.
-- Kind: view
-- Column day: The episode's first day.
-- Column kind: zero, stuck, level shift, night base load or unusual day.
-- Column last_day: Its last day so far.
-- Column found_on: The day whose figures first showed it.
-- Column at_stake: Usage in the episode less what was usual, in unit. Negative where usage is missing.
-- Column usual: What is usual over its days, in unit. NULL for a night base load.
-- Column unit: The unit of the point's figures.
-- Column detail: The episode in a sentence.
SELECT * EXCLUDE (code, facts, confirmed)
FROM anomalies
WHERE NOT confirmed AND greatest(last_day, found_on) >= CAST(timezone(lake_zone(), least(lake_last_time(), lake_clock())) AS DATE) - 7;
