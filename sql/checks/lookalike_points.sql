-- Check: no two points differ only in letter case, spaces or a full stop at the end, as one meter spelled two ways would.
-- Layer: original
-- When: the points change
-- Remedy: merge the misspelled point into the right one with rename OLD NEW, and remove its row from the registry
SELECT
    'lookalikes' AS _code, [string_agg(concat_ws('/', building, meter, funcid), ', ' ORDER BY building, meter, funcid)] AS _facts,
    worded('lookalikes', [string_agg(concat_ws('/', building, meter, funcid), ' and ' ORDER BY building, meter, funcid)]) AS detail
FROM (SELECT building, meter, funcid FROM point_activity UNION SELECT building, meter, funcid FROM point_settings)
GROUP BY replace(lower(concat_ws('/', rtrim(building, '.。'), rtrim(meter, '.。'), rtrim(funcid, '.。'))), ' ', '')
HAVING count(*) > 1;
