-- Check: on no fully covered day do a node's children use over 1 % more than its own meter shows.
-- Layer: energydata
-- Looks among: energydata_1d
-- Daily: yes
-- Remedy: check the meters' multipliers and units, and that each child is fed through its parent's meter
SELECT rest.day, rest.building, rest.model_sign, node.parent, main.data_value AS main_meter, main.data_value - rest.data_value AS sub_meters
FROM energydata_1d AS rest
JOIN energy_nodes AS node USING (building, model_sign, node_sign)
JOIN energydata_1d AS main
    ON main.building = rest.building AND main.model_sign = rest.model_sign AND main.node_sign = node.parent AND main.day = rest.day
WHERE node.role = 'remainder' AND rest.coverage > 0.99 AND rest.data_value < -0.01 * abs(main.data_value) - 1e-9;
