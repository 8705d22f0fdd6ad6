"""What each data type means. The rest of the engine, and its SQL, asks here and never lists types of its own."""

from enum import Enum, StrEnum, auto


class Reading(Enum):
    """What one reading of a point says."""

    DIAL = auto()
    """A register's running total."""
    SIGNED_DIAL = auto()
    """A running total that also runs backward, as a net meter's does while the site exports."""
    COUNTER = auto()
    """A running total that starts again from zero, such as each day or for each session."""
    AMOUNT = auto()
    """What was used in one interval."""
    LEVEL = auto()
    """A value at an instant, such as a temperature or a power."""
    STATE = auto()
    TEXT = auto()


class Figure(Enum):
    """What servicedata holds for a point."""

    USAGE = auto()
    MEAN = auto()
    CHANGES = auto()
    NONE = auto()


class DataType(StrEnum):
    """The value is the name in the registry and in the lake.

    >>> DataType("Prepaid").reading, DataType("Prepaid").direction
    (<Reading.DIAL: 1>, -1)
    """

    reading: Reading
    figure: Figure
    direction: int
    """Which way usage moves a register's dial; 0 for other types."""

    ACC = "Acc", Reading.DIAL, Figure.USAGE, 1
    NET = "Net", Reading.SIGNED_DIAL, Figure.USAGE, 1
    RESETTING = "Resetting", Reading.COUNTER, Figure.USAGE, 1
    PREPAID = "Prepaid", Reading.DIAL, Figure.USAGE, -1
    INTERVAL = "Interval", Reading.AMOUNT, Figure.USAGE
    INST = "Inst", Reading.LEVEL, Figure.MEAN
    INAC = "InAc", Reading.LEVEL, Figure.USAGE
    ACIN = "AcIn", Reading.DIAL, Figure.MEAN, 1
    STEP = "Step", Reading.STATE, Figure.CHANGES
    ENUMV = "Enumv", Reading.STATE, Figure.CHANGES
    BOOLV = "Boolv", Reading.STATE, Figure.CHANGES
    TEXT = "text", Reading.TEXT, Figure.NONE

    def __new__(
        cls, name: str, reading: Reading = Reading.TEXT, figure: Figure = Figure.NONE, direction: int = 0
    ) -> "DataType":
        member = str.__new__(cls, name)
        member._value_, member.reading, member.figure, member.direction = name, reading, figure, direction
        return member


def _having(reading: Reading | None = None, figure: Figure | None = None) -> tuple[DataType, ...]:
    return tuple(one for one in DataType if reading in (None, one.reading) and figure in (None, one.figure))


DATA_TYPES = tuple(map(str, DataType))
NUMERIC = tuple(one for one in DataType if one.reading != Reading.TEXT)
REGISTERS = tuple(one for one in DataType if one.direction)
SIGNED = _having(Reading.SIGNED_DIAL)
COUNTERS = _having(Reading.COUNTER)
INTERVALS = _having(Reading.AMOUNT)
LEVELS = _having(Reading.LEVEL)
STATES = _having(Reading.STATE)
WITH_USAGE = _having(figure=Figure.USAGE)
MEANS = _having(figure=Figure.MEAN)
"""Their figures are averaged over time. Those of all other types are additive."""
USAGE_REGISTERS = tuple(one for one in REGISTERS if one in WITH_USAGE)
RATE_REGISTERS = tuple(one for one in REGISTERS if one in MEANS)
"""Registers whose figure is their movement per hour."""
INTEGRATED = _having(Reading.LEVEL, Figure.USAGE)
"""Levels, such as power, whose figure is their integral over hours."""
ESTIMABLE = (*INTERVALS, *INTEGRATED)
"""Types whose missing usage no later reading makes up for, so that it can only be estimated."""
BALANCES = tuple(one for one in REGISTERS if one.direction < 0)
"""Registers that usage draws down."""
RISING = tuple(one for one in _having(Reading.DIAL) if one.direction > 0)
"""Registers that are declared only ever to rise."""
THINNABLE = (*(one for one in REGISTERS if one not in COUNTERS), *_having(Reading.LEVEL, Figure.MEAN))
"""Types whose figures hardly change when readings within one minute are left out."""
