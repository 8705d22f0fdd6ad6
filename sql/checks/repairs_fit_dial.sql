-- Check: no repair of usage inside a register's gap books more than the dial moved across the whole gap.
--   That happens when usage is estimated for a dead meter, which then comes back.
-- Layer: fjd
-- Scope: point
-- Looks among: repairs
SELECT
    building, meter, funcid, repair.local_time,
    'repair_too_large' AS _code, [format('{:g}', repair.value), format('{:g}', abs(gap.amount * multiplier))] AS _facts,
    worded(_code, _facts) AS detail, repair_id AS _repair_id,
    format(
        'let the dial count, with {} or make the repair again with --override',
        offer(['repair', '--revoke', repair_id, '--reason', 'more than the dial moved'])
    ) AS remedy
FROM repairs AS repair
JOIN fjd_gaps AS gap USING (building, meter, funcid)
JOIN (SELECT building, meter, funcid, max(abs(multiplier)) AS multiplier FROM point_settings GROUP BY ALL) USING (building, meter, funcid)
WHERE repair.kind = 'usage' AND NOT repair.override
    AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
    AND repair.time >= gap.time AND repair.time_end <= gap.time_end
    AND abs(repair.value) > abs(gap.amount * multiplier) * 1.000001;
