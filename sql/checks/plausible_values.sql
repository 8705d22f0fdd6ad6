-- Check: no sentinel or impossible value has left a hole in the figures that no repair or estimate fills.
--   A register is not listed, because its next reading bridges the hole.
-- Layer: fjd
-- Scope: point
-- Looks among: fjd_screening
WITH finding AS (
    FROM findings
    SEMI JOIN (FROM point_settings WHERE NOT type_is_register(data_type)) USING (building, meter, funcid)
    WHERE verdict_name(kind) IN ('sentinel', 'impossible', 'over_max_rate')
),
filled AS (
    SELECT building, meter, funcid, time, coalesce(time_end, time) AS time_end FROM repairs
    WHERE kind NOT IN ('revoke', 'estimate', 'confirm') AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
    UNION ALL
    SELECT building, meter, funcid, time, time_end FROM fjd_estimates WHERE amount IS NOT NULL
)
SELECT building, meter, funcid, local_time, detail, remedy, code AS _code, facts AS _facts, timezone(lake_zone(), time_end) AS _until
FROM finding
WHERE NOT EXISTS (
    FROM filled
    WHERE (filled.building, filled.meter, filled.funcid) = (finding.building, finding.meter, finding.funcid)
        AND finding.time BETWEEN filled.time AND filled.time_end
) OR NOT EXISTS (
    FROM filled
    WHERE (filled.building, filled.meter, filled.funcid) = (finding.building, finding.meter, finding.funcid)
        AND finding.time_end BETWEEN filled.time AND filled.time_end
);
