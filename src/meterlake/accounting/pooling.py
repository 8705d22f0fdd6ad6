"""Computes a formula that is not usage, such as a ratio, for a period longer than a slot.

Its operands are pooled over the slots that all of them cover, so that it never sets one meter's day against another's
half day.
"""

SLOTS_TO_PERIODS = """
    WITH slot AS (
        SELECT
            figure.* REPLACE (
                period.data_time AS data_time,
                -- A weighted sum is pooled whole, since its members come as partial sums that differ from slot to slot.
                CASE WHEN shape IS NULL THEN [data_value] ELSE operand_values END AS operand_values
            ),
            period.seconds, base.seconds AS slot_seconds
        FROM ({slots}) AS figure
        JOIN pooled_periods AS period ON period.slot_time = figure.data_time
        JOIN {base_periods} AS base ON base.slot_time = figure.data_time
        WHERE coalesce(figure.time_begin <= period.data_time, true)
    ),
    operand AS (
        SELECT
            {key}, data_time, position,
            CASE WHEN operand_sums[position] THEN fsum(operand_values[position])
                ELSE fsum(operand_values[position] * slot_seconds) / sum(slot_seconds) END AS operand_value,
            period_flag(data_flag, collect_cycle, seconds) AS data_flag,
            sum(coverage * slot_seconds) / max(seconds) AS coverage,
            sum(measured_share * slot_seconds) / max(seconds) AS measured_share,
            max(collect_cycle) AS collect_cycle, any_value(shape) AS shape, any_value(constants) AS constants
        FROM (SELECT *, generate_subscripts(operand_values, 1) AS position FROM slot)
        GROUP BY {key}, data_time, position, operand_sums[position]
    )
    SELECT
        {key}, data_time, fsum(operand_value) AS data_value, list(operand_value ORDER BY position) AS operand_values,
        false AS additive, CAST(0 AS TINYINT) AS gap_edges,
        any_value(COLUMNS(['data_flag', 'coverage', 'measured_share', 'collect_cycle', 'shape', 'constants']))
    FROM operand
    GROUP BY {key}, data_time"""
"""`slots` is a layer's model on the base grid. The row in force at a period's start gives the period's value."""
