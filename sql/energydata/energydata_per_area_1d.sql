-- Grain: one row per node that has a floor area, and period.
-- Meaning: use per square metre. A node without its own floor area takes that of the nearest node above it.
-- Kind: view
-- Grids: all
-- Column per_square_metre: data_value / floor_area.
SELECT
    figure.building, model_sign, node_sign, data_time, data_value, floor_area,
    data_value / floor_area AS per_square_metre, unit, data_unit, data_flag, coverage, measured_share, day, local_time
FROM energydata_1d AS figure
JOIN energy_nodes USING (building, model_sign, node_sign)
WHERE floor_area > 0;
