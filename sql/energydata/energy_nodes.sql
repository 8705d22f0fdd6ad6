-- Grain: one row per node of an energy tree.
-- Meaning: the trees as they stand, by each node's latest registry row.
-- Kind: view
SELECT DISTINCT ON (building, sign, part)
    building, sign AS model_sign, part AS node_sign, parent, name, role, unit, floor_area, formula
FROM formulas
WHERE layer = 'energydata'
ORDER BY time_begin DESC NULLS LAST;
