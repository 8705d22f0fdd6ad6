"""The choices in reading a file that have changed from one release to another."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadingRules:
    """The rules by which one delivery is read. The defaults are today's rules, which every new file gets.

    A loaded delivery is always read again by the rules that loaded it, so that it gives the same readings. The package
    `migrations` holds the rules of each earlier release, and chooses among them.
    """

    reads_project_column: bool = True
    """Whether a column projectId gives the building, in a table that has no column building."""
    skips_total_columns: bool = True
    """Whether a range or pattern of value columns leaves out a column of totals."""
    limits_lengths: bool = True
    """Whether an id, header, text or option that is longer than its limit is refused."""
    quarantines_cut_rows: bool = True
    """Whether a short row among full rows is quarantined, since its last value may have lost digits."""
    quarantines_rows_above_table: bool = True
    """Whether rows with a value and no readable time, just above the first good row, are quarantined."""
    infers_clock_changes: bool = True
    """Whether the file's own times and hour numbers decide how it names the hour in which the clocks change."""
    places_repeated_hour_by_span: bool = True
    """Whether the file's first and last times may decide which instant a time in the repeated hour means."""
    remembers_layouts: bool = True
    """Whether the ledger keeps the file's layout, so that the next such file needs no options."""
    drops_date_from_name: bool = True
    """Whether a meter that is named after its file is named without the date in the file's name."""
    keeps_happenings: bool = True
    """Whether a message's text that names no meter is stored as a happening, instead of being quarantined."""
    refuses_test_interchanges: bool = True
    """Whether an MSCONS file that is marked as a test is rejected."""
    knows_gas_dials_and_masses: bool = True
    """Whether an OBIS code can mark a gas profile as a dial, and a mass of gas as an amount in kg."""
    splits_by_price_code: bool = True
    """Whether the price codes of Green Button readings can divide a channel into several points."""


CURRENT_RULES = ReadingRules()
