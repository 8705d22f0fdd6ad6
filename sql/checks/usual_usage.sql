-- Check: in the newest week of figures, no usage point is at zero, stuck, on a new level, leaking or far above its usual day.
-- Layer: analytics
-- Shards: apart
-- Table: anomaly_findings_1d
-- When: days are judged
-- Looks among: anomaly_findings_1d
-- Ranked: yes
-- Remedy: look at the meter and what it feeds. The view anomalies has each episode, and a figure can be repaired or confirmed
SELECT building, meter, funcid, day, kind || ': ' || detail AS detail, coalesce(abs(at_stake) * size_of_unit(unit), 0) AS _weight
FROM current_anomalies;
