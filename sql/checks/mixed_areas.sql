-- Check: no reading gave way to a different one from another area, as when two cities use one meter id.
-- Layer: original
-- Scope: point
-- Looks among: original_superseded
SELECT
    building, meter, funcid,
    list_sort(list_distinct(list(lost.area) || list(lost.winning_area))) AS areas,
    count(*) AS readings_lost,
    format(
        'give each area its own points: {} and the same for the other deliveries and in their source',
        offer(['replay', min(delivery_id), '--meter-suffix', 'AREA'])
    ) AS remedy
FROM (
    -- Older lakes did not record the winner's area, so the point's newest area stands in.
    SELECT
        building, meter, funcid, delivery_id, superseded.area,
        CASE WHEN delivery_in_force IS NULL THEN activity.area ELSE area_in_force END AS winning_area
    FROM original_superseded AS superseded
    JOIN point_activity AS activity USING (building, meter, funcid)
    WHERE data <> data_in_force
) AS lost
WHERE lost.area <> lost.winning_area
GROUP BY building, meter, funcid;
