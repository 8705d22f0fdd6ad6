-- Check: no sentinel or impossible value has left a hole in the figures that no repair or estimate fills.
--   A register is not listed, because its next reading bridges the hole.
-- Layer: fjd
WITH finding AS (
    FROM findings
    SEMI JOIN (FROM point_settings WHERE NOT type_is_register(data_type) AND estimate IS NULL) USING (building, meter, funcid)
    WHERE verdict_name(kind) IN ('sentinel', 'impossible', 'over_max_rate')
),
repair AS (
    FROM repairs WHERE kind <> 'revoke' AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
)
SELECT building, meter, funcid, local_time, detail, remedy
FROM finding
ANTI JOIN repair
    ON (repair.building, repair.meter, repair.funcid) = (finding.building, finding.meter, finding.funcid)
    AND repair.time <= finding.time AND coalesce(repair.time_end, repair.time) >= finding.time_end;
