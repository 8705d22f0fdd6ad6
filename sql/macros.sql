-- Macros that the models share. The lake adds its constants: lake_zone(), lake_grid(), lake_clock() and so on.
-- Those about data types, flags and verdicts, such as type_is_mean(), come from meterlake/models/rule_macros.py.

CREATE OR REPLACE MACRO grid_seconds(grid) AS
    CASE grid WHEN '1min' THEN 60 WHEN '5min' THEN 300 WHEN '15min' THEN 900 WHEN '1h' THEN 3600 END;

-- Where midnight occurs twice, the day begins at the first. timezone() gives the second, so the second before is asked too.
CREATE OR REPLACE MACRO local_midnight(day) AS least(
    timezone(lake_zone(), CAST(day AS TIMESTAMP)),
    make_timestamptz(epoch_us(timezone(lake_zone(), CAST(day AS TIMESTAMP) - INTERVAL 1 SECOND)) + 1000000)
);

CREATE OR REPLACE MACRO seconds_between(since, until) AS (epoch_us(until) - epoch_us(since)) / 1e6;

-- An aggregate: repaired beats estimated, and measured parts are flagged 3 only while the period is finer than the cycle.
CREATE OR REPLACE MACRO period_flag(flag, cycle, seconds) AS
    CAST(CASE
        WHEN max(flag_passed_on(flag)) > 0 THEN max(flag_passed_on(flag))
        WHEN max(cycle) > finer_ratio() * max(seconds) THEN flag_finer()
        ELSE 0
    END AS TINYINT);

-- The flag that a figure would have if no edge of its period lay in a gap.
CREATE OR REPLACE MACRO flag_apart_from_gaps(flag, gap_edges) AS CASE WHEN gap_edges = 0 THEN flag ELSE 0 END;

-- One bit for an instant, by the share of its period that has passed. No period has more than 62 parts, so each edge
-- between them has a bit of its own.
CREATE OR REPLACE MACRO instant_bit(share) AS CAST(1 AS BIGINT) << CAST(62 * share AS INTEGER);

-- The bits of those edges of a part of a period that lie in a gap.
CREATE OR REPLACE MACRO gap_edge_bits(gap_edges, part_start, part_seconds, period_start, period_seconds) AS
    CASE WHEN gap_edges = 0 THEN 0 ELSE
        CASE WHEN gap_edges & gap_at_start() > 0 THEN instant_bit(seconds_between(period_start, part_start) / period_seconds) ELSE 0 END
        | CASE WHEN gap_edges & gap_at_end() > 0 THEN instant_bit((seconds_between(period_start, part_start) + part_seconds) / period_seconds) ELSE 0 END
    END;

-- A period's gap_edges from such bits. A bit inside the period means that a part of a gap has no row, which no longer
-- period makes up for.
CREATE OR REPLACE MACRO gap_edges_of(bits) AS
    CASE bits
        WHEN instant_bit(0) THEN gap_at_start()
        WHEN instant_bit(1) THEN gap_at_end()
        WHEN instant_bit(0) | instant_bit(1) THEN gap_at_start() | gap_at_end()
        ELSE 0
    END;

-- How many of the seconds that a stored slot covers have passed, so many seconds after the first of them.
CREATE OR REPLACE MACRO covered_within(seconds, covered) AS least(greatest(seconds, 0), covered);

-- The coverage of one of a figure's parts, which has this share of it.
CREATE OR REPLACE MACRO coverage_of_part(coverage, parts, share) AS least(round(coverage * parts * share, 12), 1);

-- The flag of an even part of a figure.
CREATE OR REPLACE MACRO flag_of_part(flag) AS CAST(CASE WHEN flag_passed_on(flag) > 0 THEN flag ELSE flag_finer() END AS TINYINT);

-- The gap_edges of an even part of a figure. If the figure has any, the edges between its parts count as in the gap.
CREATE OR REPLACE MACRO gap_edges_of_part(gap_edges, seconds_before, seconds_after) AS
    CAST(CASE WHEN gap_edges = 0 THEN 0 ELSE
        CASE WHEN seconds_before > 0 THEN gap_at_start() ELSE gap_edges & gap_at_start() END
        | CASE WHEN seconds_after > 0 THEN gap_at_end() ELSE gap_edges & gap_at_end() END
    END AS TINYINT);

-- The gap_edges of a figure that counts only from since to until. It has none if that time begins or ends in its gap.
CREATE OR REPLACE MACRO gap_edges_within(gap_edges, previous_time, data_time, seconds, since, until) AS
    CAST(CASE
        WHEN gap_edges = 0 THEN 0
        WHEN gap_edges & gap_at_start() > 0 AND previous_time < since THEN 0
        WHEN gap_edges & gap_at_end() > 0 AND seconds_between(data_time, until) <= seconds THEN 0
        ELSE gap_edges
    END AS TINYINT);

-- How long a point's newest reading stands for its present value; NULL if it does so until the next.
CREATE OR REPLACE MACRO fresh_seconds(pulse, cycle) AS CASE WHEN NOT pulse THEN stale_cycles() * CAST(cycle AS BIGINT) END;

-- The same for a point that may declare it. A stale_after of -1 is for ever.
CREATE OR REPLACE MACRO online_seconds(stale_after, pulse, cycle) AS nullif(coalesce(stale_after, fresh_seconds(pulse, cycle)), -1);

-- Coverages that differ by less than this are equal; the rest is floating-point error.
CREATE OR REPLACE MACRO coverage_tolerance() AS 1e-9;

-- One row for each formula and period in which it has a value. `operands` has source, building, sign, part and a
-- figure's columns. A partial sum also has its number of members, and whether those are unexpected.
-- A missing operand is left out of the sum and lowers coverage; a required one leaves no row,
-- and so does a required one that is itself partial. Only a plain sum of all its operands keeps their gap_edges, and
-- only where no term begins or ends in a gap: any other total depends on how the gap's usage is spread.
CREATE OR REPLACE MACRO weighted_sums(wanted_layer, operands, terms, definitions, periods) AS TABLE
    WITH term AS (
        SELECT
            term.building, term.sign, term.part, term.position, term.additive, term.time_begin, term.time_end,
            coalesce(operand.members, 1) AS members, operand.unexpected,
            CASE WHEN term.next_period THEN period.previous_time ELSE period.data_time END AS data_time,
            term.weight * operand.data_value AS data_value,
            operand.data_flag, operand.coverage, operand.measured_share, operand.collect_cycle, period.seconds,
            CASE WHEN term.next_period THEN 0 ELSE
                gap_edges_within(operand.gap_edges, period.previous_time, period.data_time, period.seconds, term.time_begin, term.time_end)
            END AS gap_edges
        FROM query_table(operands) AS operand
        JOIN query_table(terms) AS term
            ON operand.source = term.source AND operand.building = term.source_building
            AND operand.sign = term.source_sign AND operand.part = term.source_part
        JOIN query_table(periods) AS period ON period.slot_time = operand.data_time
        WHERE term.layer = wanted_layer AND operand.data_value IS NOT NULL
            AND (NOT term.required OR operand.coverage > 1 - coverage_tolerance())
    ),
    total AS (
        SELECT
            building, sign, part, data_time,
            fsum(data_value) AS data_value,
            period_flag(data_flag, collect_cycle, seconds) AS data_flag,
            CASE WHEN max(flag_passed_on(flag_apart_from_gaps(data_flag, gap_edges))) = 0 THEN bit_or(gap_edges) ELSE 0 END AS gap_edges,
            sum(coverage * members) AS coverage, min(coverage) AS least_coverage, max(coverage) AS most_coverage,
            sum(measured_share * members) AS measured_share, min(measured_share) AS least_measured,
            max(collect_cycle) AS collect_cycle,
            CAST(sum(members) AS BIGINT) AS present,
            CAST(sum(CASE WHEN unexpected THEN members ELSE 0 END) AS BIGINT) AS unexpected,
            list(data_value ORDER BY position) AS operand_values,
            list(additive ORDER BY position) AS operand_sums
        FROM term
        WHERE coalesce(data_time >= time_begin, true) AND coalesce(data_time < time_end, true)
        GROUP BY ALL
    )
    SELECT
        total.building, total.sign, total.part, data_time, data_value, data_flag,
        CASE WHEN shape IS NULL THEN coverage / greatest(formula.operand_count + unexpected, present) ELSE least_coverage END AS coverage,
        CASE WHEN shape IS NULL THEN measured_share / greatest(formula.operand_count + unexpected, present) ELSE least_measured END AS measured_share,
        CAST(CASE
            WHEN shape IS NULL AND total.coverage > greatest(formula.operand_count + unexpected, present) - coverage_tolerance()
            THEN gap_edges
            ELSE 0
        END AS TINYINT) AS gap_edges,
        collect_cycle, additive, shape, constants, operand_values, operand_sums, formula.time_begin
    FROM total
    JOIN query_table(definitions) AS formula
        ON formula.building = total.building AND formula.sign = total.sign AND formula.part = total.part
    WHERE formula.layer = wanted_layer AND present - unexpected >= formula.required_count
        AND (formula.required_count = 0 OR most_coverage - least_coverage < coverage_tolerance())
        AND coalesce(data_time >= formula.time_begin, true) AND coalesce(data_time < formula.time_end, true);
