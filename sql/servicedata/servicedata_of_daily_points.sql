-- Grain: one row per day that has a value, for each point that is stored by the day.
-- Meaning: the rows of servicedata_1d that the finer grids show only spread.
-- Kind: view
SELECT * FROM servicedata_1d
SEMI JOIN (SELECT building, meter, funcid FROM point_grids WHERE grid = '1d') USING (building, meter, funcid);
