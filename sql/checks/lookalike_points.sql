-- Check: no two points differ only in letter case, spaces or a full stop at the end, as one meter spelled two ways would.
-- Layer: original
-- When: the points change
-- Remedy: merge the misspelled point into the right one with rename OLD NEW, and remove its row from the registry
WITH point AS NOT MATERIALIZED (
    SELECT *, replace(lower(concat_ws('/', rtrim(building, '.。'), rtrim(meter, '.。'), rtrim(funcid, '.。'))), ' ', '') AS folded
    FROM (SELECT building, meter, funcid FROM point_activity UNION ALL SELECT building, meter, funcid FROM point_settings)
),
-- DuckDB cannot spill lists of names to disk. So the few groups with two spellings are first found by numbers alone.
suspect AS (
    SELECT hash(folded) AS number FROM point GROUP BY number
    HAVING min(hash(building, meter, funcid)) <> max(hash(building, meter, funcid))
),
alike AS (
    SELECT list(concat_ws('/', building, meter, funcid) ORDER BY building, meter, funcid) AS names
    FROM (SELECT DISTINCT * FROM point SEMI JOIN suspect ON hash(folded) = number)
    GROUP BY folded HAVING count(*) > 1
)
SELECT 'lookalikes' AS _code, [array_to_string(names, ', ')] AS _facts, worded(_code, [array_to_string(names, ' and ')]) AS detail
FROM alike;
