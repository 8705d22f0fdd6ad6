-- What the report knows of one version of the lake, whatever the period.
-- `unit_size` and `point_carrier` have been filled before.

-- A subject is anything that has a page. Besides the four layers of figures, `layer` is one of:
-- portfolio, building, tenant, meters (the sum of a building's like meters) and buildings (the sum of like totals).
CREATE TABLE subject AS
SELECT CAST(row_number() OVER (ORDER BY layer, building, sign, part) AS INTEGER) AS id, *
FROM (
    SELECT
        'servicedata' AS layer, building, meter AS sign, funcid AS part, name, data_unit AS unit,
        CASE
            WHEN list_contains(getvariable('usage_types'), data_type) THEN 'usage'
            WHEN type_is_mean(data_type) THEN 'mean'
            WHEN type_is_numeric(data_type) THEN 'changes'
        END AS measure,
        data_type, description, collect_cycle, multiplier, stamp, first_time, last_time, time_end
    FROM points
    UNION ALL BY NAME
    (
        SELECT DISTINCT ON (layer, building, sign, part)
            layer, building, sign, part, name, unit, if(additive, 'usage', 'mean') AS measure,
            parent, role, floor_area, time_end
        FROM formulas
        ORDER BY time_begin DESC NULLS LAST
    )
    UNION ALL BY NAME
    -- An item that has left the registry keeps the statements that it was issued.
    SELECT DISTINCT 'tenantdata' AS layer, building, sign, part
    FROM (SELECT building, tenant_sign AS sign, item AS part FROM issued_statements)
    ANTI JOIN (FROM formulas WHERE layer = 'tenantdata') USING (building, sign, part)
);

CREATE TABLE term AS
SELECT
    own.id, operand.id AS operand, position, weight, source = 'dial' AS is_dial, next_period,
    written.time_begin, written.time_end
FROM formula_terms AS written
JOIN subject AS own USING (layer, building, sign, part)
JOIN subject AS operand
    ON operand.layer = if(source = 'dial', 'servicedata', source) AND operand.building = source_building
    AND operand.sign = source_sign AND operand.part = source_part;

-- The points that each formula comes down to.
CREATE TABLE reach AS
WITH RECURSIVE below AS (
    SELECT DISTINCT id, operand FROM term
    UNION
    SELECT below.id, term.operand FROM below JOIN term ON term.id = below.operand
)
SELECT below.id, operand AS point FROM below JOIN subject ON subject.id = operand WHERE layer = 'servicedata';

-- Usage that is not energy is summed only with that of the same carrier, since gas and water are both in m3.
-- A formula without a carrier has that of its points, and a tree that has been given a name is one kind of thing.
CREATE TEMP TABLE matter AS
WITH stated AS (
    SELECT id, carrier FROM point_carrier JOIN subject USING (building, sign, part) WHERE layer = 'servicedata'
),
reached AS (
    SELECT reach.id, min(carrier) AS carrier FROM reach LEFT JOIN stated ON stated.id = point
    GROUP BY reach.id HAVING min(carrier) = max(carrier) AND count(carrier) = count(*)
)
SELECT
    id,
    coalesce(
        stated.carrier, accounts.carrier, reached.carrier,
        if(layer = 'energydata', nullif(sign, getvariable('default_model')), NULL)
    ) AS carrier
FROM subject JOIN unit_size USING (unit)
LEFT JOIN accounts USING (layer, building, sign, part) LEFT JOIN stated USING (id) LEFT JOIN reached USING (id)
WHERE NOT is_energy;

-- A building's totals are the roots of its trees, and the usage meters that no tree reads, summed by funcid and unit.
-- Totals are never added to each other, since two trees may divide up the same energy.
CREATE TEMP TABLE top AS
WITH found AS (
    SELECT
        id, layer, building, unit,
        sign || '/' || if(count(*) OVER (PARTITION BY building, sign) = 1, '', part) AS kind,
        measure = 'usage' AND id NOT IN (
            SELECT reach.id FROM reach JOIN subject AS own USING (id) JOIN subject AS point ON point.id = reach.point
            WHERE own.building <> point.building
        ) AS is_local
    FROM subject
    WHERE layer = 'energydata' AND parent IS NULL
    UNION ALL
    SELECT id, layer, building, unit, part, true
    FROM subject
    WHERE layer = 'servicedata' AND measure = 'usage'
        AND id NOT IN (SELECT point FROM reach JOIN subject USING (id) WHERE layer = 'energydata')
)
SELECT
    id, layer, building, coalesce(unit, '') AS unit,
    kind || coalesce(CASE WHEN min(carrier) OVER alike <> max(carrier) OVER alike THEN ' (' || carrier || ')' END, '') AS kind,
    is_local AND (matter.id IS NULL OR carrier IS NOT NULL) AS may_sum
FROM found LEFT JOIN matter USING (id)
WINDOW alike AS (PARTITION BY kind, unit);

CREATE TEMP TABLE loose AS
SELECT *, if(may_sum, count(*) OVER (PARTITION BY building, kind, unit, may_sum), 1) AS alike
FROM top
WHERE layer = 'servicedata';

CREATE TEMP TABLE summed AS
WITH across AS (
    FROM top WHERE may_sum
    QUALIFY min(building) OVER (PARTITION BY kind, unit) <> max(building) OVER (PARTITION BY kind, unit)
)
SELECT 'meters' AS layer, building, kind AS sign, unit AS part, id AS leaf FROM loose WHERE alike > 1
UNION ALL
SELECT 'buildings', '', kind, unit, id FROM across;

INSERT INTO subject BY NAME
SELECT (SELECT count(*) FROM subject) + row_number() OVER (ORDER BY layer, building, sign, part) AS id, *
FROM (
    SELECT
        summed.layer, summed.building, summed.sign, summed.part, any_value(unit) AS unit, 'usage' AS measure,
        if(min(name) = max(name) AND count(name) = count(*), min(name), NULL) AS name
    FROM summed JOIN subject ON id = leaf
    GROUP BY ALL
    UNION ALL BY NAME
    SELECT DISTINCT 'tenant' AS layer, building, sign, '' AS part FROM subject WHERE layer = 'tenantdata'
    UNION ALL BY NAME
    SELECT DISTINCT 'building' AS layer, building, '' AS sign, '' AS part FROM subject
    UNION ALL BY NAME
    SELECT 'portfolio' AS layer, '' AS building, '' AS sign, '' AS part
);

-- What each sum adds up, and each tenant's items.
CREATE TABLE leaf AS
SELECT id, leaf FROM summed JOIN subject USING (layer, building, sign, part)
UNION ALL
SELECT tenant.id, item.id
FROM subject AS item JOIN subject AS tenant USING (building, sign)
WHERE item.layer = 'tenantdata' AND tenant.layer = 'tenant';

INSERT INTO reach
SELECT leaf.id, point FROM leaf JOIN reach ON reach.id = leaf
UNION
SELECT leaf.id, leaf FROM leaf JOIN subject ON subject.id = leaf WHERE layer = 'servicedata'
UNION
SELECT id, id FROM subject WHERE layer = 'servicedata';

-- The lists on each subject's page.
CREATE TABLE member AS
WITH building AS (SELECT id AS owner, building FROM subject WHERE layer = 'building'),
portfolio AS (SELECT id AS owner FROM subject WHERE layer = 'portfolio'),
headline AS (
    SELECT id, building, kind, unit, may_sum FROM top WHERE layer = 'energydata'
    UNION ALL
    SELECT id, building, kind, unit, may_sum FROM loose WHERE alike = 1
    UNION ALL
    SELECT id, building, sign, part, true FROM subject WHERE layer = 'meters'
),
across AS (SELECT id AS owner, sign AS kind, part AS unit, true AS may_sum FROM subject WHERE layer = 'buildings')
SELECT owner, 'totals' AS list, id FROM headline JOIN building USING (building)
UNION ALL
SELECT owner, 'totals', id FROM portfolio, (FROM headline ANTI JOIN across USING (kind, unit, may_sum))
UNION ALL
SELECT portfolio.owner, 'totals', across.owner FROM portfolio, across
UNION ALL
SELECT portfolio.owner, 'places', building.owner FROM portfolio, building
UNION ALL
SELECT owner, 'buildings', id FROM portfolio, headline WHERE (SELECT count(*) FROM building) > 1
UNION ALL
SELECT owner, 'parts', id FROM headline JOIN across USING (kind, unit, may_sum)
UNION ALL
SELECT id, 'parts', leaf FROM leaf JOIN subject USING (id) WHERE layer <> 'buildings'
UNION ALL
SELECT parent.id, 'parts', child.id
FROM subject AS child JOIN subject AS parent USING (layer, building, sign)
WHERE layer = 'energydata' AND child.parent = parent.part
UNION ALL
SELECT owner, CASE layer WHEN 'servicedata' THEN 'points' WHEN 'objectdata' THEN 'objects' WHEN 'energydata' THEN 'nodes' ELSE 'tenants' END, id
FROM subject JOIN building USING (building)
WHERE layer IN ('servicedata', 'objectdata', 'energydata', 'tenant')
UNION ALL
SELECT DISTINCT operand, 'readers', id FROM term
ORDER BY owner;

-- A point has no tariff or carrier of its own. It shows those of an account that is that point and nothing else.
CREATE TABLE account AS
WITH own AS (SELECT id, tariff, carrier FROM accounts JOIN subject USING (layer, building, sign, part))
SELECT id, id AS account, tariff, carrier FROM own
UNION ALL
(
    SELECT DISTINCT ON (point.id) point.id, formula.id, tariff, carrier
    FROM (FROM term QUALIFY count(*) OVER (PARTITION BY id) = 1) AS only_term
    JOIN own USING (id)
    JOIN subject AS formula USING (id)
    JOIN subject AS point ON point.id = operand AND point.layer = 'servicedata'
    SEMI JOIN (FROM formulas WHERE shape IS NULL) AS plain
        ON (plain.layer, plain.building, plain.sign, plain.part) = (formula.layer, formula.building, formula.sign, formula.part)
    LEFT JOIN unit_size AS sent ON sent.unit = point.unit
    LEFT JOIN unit_size AS booked ON booked.unit = formula.unit
    WHERE NOT is_dial AND formula.role IS DISTINCT FROM 'remainder' AND abs(weight * coalesce(booked.size / sent.size, 1) - 1) < 1e-9
    ORDER BY formula.layer, formula.id
);

CREATE VIEW point AS SELECT id, building, sign AS meter, part AS funcid FROM subject WHERE layer = 'servicedata';

-- What turns a point's readings into its figures, where they differ.
CREATE TABLE scale AS
SELECT id, list({'since': timezone(lake_zone(), time_begin), 'until': timezone(lake_zone(), time_end), 'multiplier': multiplier, 'unit': unit} ORDER BY time_begin NULLS FIRST) AS scales
FROM point_settings JOIN point USING (building, meter, funcid)
GROUP BY id HAVING bool_or(multiplier <> 1 OR unit_factor <> 1);

CREATE TABLE search_text AS
SELECT id, lower(concat_ws(' ', concat_ws('/', building, sign, part), name, description)) AS text
FROM subject
WHERE layer NOT IN ('portfolio', 'buildings');

CREATE VIEW figure_1d AS
SELECT 'servicedata' AS layer, building, meter AS sign, funcid AS part, day, data_value, coverage, measured_share FROM servicedata_1d
UNION ALL
SELECT 'objectdata', building, object_sign, funcid, day, data_value, coverage, measured_share FROM objectdata_1d
UNION ALL
SELECT 'energydata', building, model_sign, node_sign, day, data_value, coverage, measured_share FROM energydata_1d
UNION ALL
SELECT 'tenantdata', building, tenant_sign, item, day, data_value, coverage, measured_share FROM tenantdata_1d;

CREATE VIEW figure_1mo AS
SELECT 'servicedata' AS layer, building, meter AS sign, funcid AS part, day, data_value, coverage, measured_share FROM servicedata_1mo
UNION ALL
SELECT 'objectdata', building, object_sign, funcid, day, data_value, coverage, measured_share FROM objectdata_1mo
UNION ALL
SELECT 'energydata', building, model_sign, node_sign, day, data_value, coverage, measured_share FROM energydata_1mo
UNION ALL
SELECT 'tenantdata', building, tenant_sign, item, day, data_value, coverage, measured_share FROM tenantdata_1mo;
