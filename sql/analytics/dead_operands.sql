-- Grain: one row per object, node or tenant's item, and episode in which a point that it is made from was dead.
-- Meaning: where a figure looks whole but is not to be trusted, because `anomalies` has a meter under it as zero or stuck.
-- Kind: view
-- Column day: The episode's first day.
-- Column last_day: Its last day so far.
-- Column reason: The point and what is wrong with it, such as "LN/MAIN/PAP is zero".
WITH RECURSIVE affected (layer, building, sign, part, day, last_day, reason) AS (
    SELECT 'servicedata', building, meter, funcid, day, last_day, format('{}/{}/{} is {}', building, meter, funcid, kind)
    FROM anomalies
    -- A few hours of zeros do not spoil a month.
    WHERE NOT confirmed AND (kind = 'stuck' OR (kind = 'zero' AND abs(at_stake) > 0.9 * abs(usual) / (last_day - day + 1)))
    UNION
    SELECT term.layer, term.building, term.sign, term.part, day, last_day, reason
    FROM affected
    JOIN formula_terms AS term
        ON replace(term.source, 'dial', 'servicedata') = affected.layer AND term.source_building = affected.building
        AND term.source_sign = affected.sign AND term.source_part = affected.part
    WHERE coalesce(term.time_begin < local_midnight(last_day + 1), true) AND coalesce(term.time_end > local_midnight(day), true)
)
SELECT layer, building, sign, part, day, last_day, reason FROM affected WHERE layer <> 'servicedata';
