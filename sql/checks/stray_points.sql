-- Check: no point that only a wildcard row types holds a few of another meter's readings under a mistyped id.
-- Layer: fjd
-- When: the points change or grow
SELECT
    building, meter, funcid,
    if(is_register, 'stray_register', 'stray') AS _code, [readings::VARCHAR, concat_ws('/', building, twin, funcid), evidence] AS _facts,
    worded(_code, _facts) AS detail, twin AS _twin,
    format(
        'run {} or, if it is a meter of its own, list it in registry/points',
        offer(['rename', concat_ws('/', building, meter, funcid), concat_ws('/', building, twin, funcid), '--reason', 'mistyped id'])
    ) AS remedy
FROM strays;
