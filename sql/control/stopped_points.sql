-- Grain: one row.
-- Meaning: the silent points that stopped with the lake as a whole, and not before the others.
-- Kind: view
-- Shards: merged
-- Column points: How many they are.
-- Column example: The first of them.
SELECT count(*) AS points, min(concat_ws('/', building, meter, funcid)) AS example FROM point_silence WHERE NOT others_go_on;
