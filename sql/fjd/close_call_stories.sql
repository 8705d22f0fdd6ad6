-- Grain: one row per story of a close call, of which each has two.
-- Meaning: readings that can be explained in two ways with different totals, and the command that picks each way.
-- Kind: view
-- Column time: The last reading before the stories part.
-- Column time_end: The reading at which they meet again.
-- Column booked: Whether this story is in the figures meanwhile, flagged as estimated.
-- Column amount: The movement that the story books from time to time_end, in dial units.
-- Column story: What happened according to it, in words.
-- Column remedy: The command that picks it.
-- Column code: Which sentence that is.
-- Column facts: The values in that sentence, as a list of texts.
-- Column repair: The same as the fields of a repair; NULL where the registry settles it.
-- DuckDB copies an expression to each place in its SELECT that names it. Separate steps keep the query quick to plan.
WITH stepped AS (
    SELECT *, CASE WHEN readings > 0 THEN 'glitch' ELSE coalesce(nullif(verdict_name(story_step), 'note'), 'usage') END AS step
    FROM fjd_verdicts WHERE verdict_name(kind) IN ('booked_story', 'rival_story')
),
coded AS (
    SELECT
        *,
        CASE
            WHEN step = 'glitch' THEN 'story_glitch'
            WHEN step IN ('reset', 'restart') THEN 'story_restart'
            WHEN step IN ('rollover', 'doubtful_rollover') THEN 'story_rollover'
            WHEN step IN ('unrecorded_swap', 'jump') THEN 'story_swap'
            WHEN step = 'topup' THEN 'story_top_up'
            ELSE 'story_usage'
        END AS code,
        CASE WHEN step = 'glitch' THEN [readings::VARCHAR] ELSE []::VARCHAR[] END
            || [from_value, to_value]::VARCHAR[] AS facts
    FROM stepped
),
told AS (
    SELECT
        *,
        CASE code WHEN 'story_glitch' THEN 'set_aside' WHEN 'story_usage' THEN 'reading' WHEN 'story_rollover' THEN NULL ELSE 'swap' END AS picks,
        CASE code WHEN 'story_glitch' THEN time WHEN 'story_restart' THEN time_end - INTERVAL 1 SECOND ELSE time_end END AS instant,
        CASE WHEN picks IS NOT NULL THEN {
            'kind': picks,
            'time': strftime(timezone(lake_zone(), instant), '%Y-%m-%dT%H:%M:%S'),
            'until': CASE picks WHEN 'set_aside' THEN strftime(timezone(lake_zone(), time_end), '%Y-%m-%dT%H:%M:%S') END,
            'value': CASE picks WHEN 'reading' THEN to_value WHEN 'swap' THEN from_value END,
            'new_initial': CASE WHEN code = 'story_restart' THEN 0 WHEN picks = 'swap' THEN to_value END,
            'override': picks = 'reading'
        } END AS repair,
        offer(['repair', concat_ws('/', building, meter, funcid), '--reason', 'a close call']) AS command
    FROM coded
)
SELECT
    building, meter, funcid, make_timestamptz(reach_begin) AS time, make_timestamptz(reach_end) AS time_end,
    verdict_name(kind) = 'booked_story' AS booked, story_usage AS amount, worded(code, facts) AS story,
    CASE picks
        WHEN 'set_aside' THEN format('{} --set-aside --time {} --until {}', command, repair['time'], repair['until'])
        WHEN 'swap' THEN format('{} --swap {} {} --time {}', command, repair['value'], repair['new_initial'], repair['time'])
        WHEN 'reading' THEN format('{} --reading {} --override --time {}', command, repair['value'], repair['time'])
        ELSE 'give the point its rollover in registry/points'
    END AS remedy,
    CAST(timezone(lake_zone(), make_timestamptz(reach_begin)) AS DATE) AS day, timezone(lake_zone(), make_timestamptz(reach_begin)) AS local_time,
    code, facts, repair
FROM told;
