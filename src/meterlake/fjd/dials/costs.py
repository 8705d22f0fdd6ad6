"""Every number of the model of a dial. A test holds the table in docs/registers.md to these.

A cost is about the natural logarithm of the odds against something, so that 2.3 more is ten times less likely.
"""

from meterlake.core.clock import DAY, HOUR

# What is ordinary
ORDINARY = 2.0
"""An ordinary step is up to this many times the largest that the dial has made twice near by."""
LOOK_BACK = 14 * DAY
LOOK_AHEAD = 7 * DAY
"""The longest that false readings may last. A dial with less history is measured over this time from its start."""
FEWEST_MOVES, MOST_MOVES = 64, 1344
"""The least and the most moves that count as near by, however much time they span."""
SPAN = 8
"""A story may set aside any run of up to this many values. A longer run must begin and end with a leap."""
UNDONE_SHARE = 0.25
"""A move is ignored in measuring the pace if the net change across it, within SPAN moves, is under this share."""
BRIEF = 4 * HOUR
"""On a counter, a move counts as undone only within this time, since a counter repeats its values every day."""
UNKNOWN_PARTS = 200
"""Without other steps, a large step is the reading or the burst ceiling, whichever is more, divided by this."""
HABIT = 3
"""A dial that has dropped this often near by, and in two of three cases at one time of day, has a schedule."""
LONG_GAP_STEPS = 10
"""A gap is long if it lasts a day, and this many of the usual steps."""
BY_HAND = 2 * DAY
"""A dial that is read less often than this counts as read by hand."""

# Steps
SURPRISE = 2.0
"""Excess usage costs this times the log of its ratio to an ordinary step, and double above the burst ceiling."""
CATCH_UP, BRIEF_CATCH_UP = 1.0, 4.0
"""The cost of a stale reading that repeats until the next catches up: for a day or more, and for less."""
BACKFLOW = 5.0
"""The cost of running backward, for a dial that is declared to rise. The steps of one backflow share it."""
ROLLOVER = 1.0
MODULI = (1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 2.0**16, 2.0**24, 2.0**31, 2.0**32)
"""Where dials of four digits or more, and counters of 16, 24 and 32 bits, roll over."""
OFF_SCHEDULE = 4.0
"""The cost of a restart at another time than the dial's usual one, or of calling a drop at that time false."""
FIRST_RESTART, OLD_DIAL = 2.0, 5.0
"""Two extra costs for the restart of a dial that is declared to rise.

FIRST_RESTART applies if the dial has no habit of restarting. OLD_DIAL is the most that is added for a high reading
before the restart.
"""
PART_RESTART = 6.0
"""The cost of a restart after which the dial goes on falling, or shows more than half of its last reading."""
TOP_UP = 2.0
SWAP, SWAP_WITH_SETTINGS = 14.0, 8.0
"""The cost of an unrecorded meter swap, and the lower cost where a new registry row begins at that step."""
SWAP_OF_DEAD_METER = 4.0
"""The cost of a swap for a dial that is read by hand, and leaps up after a standstill or a missed reading."""

# Readings that are set aside
FALSE_READING, FALSE_RISE = 3.8, 2.0
"""The cost of setting readings aside as false, and the extra cost if one of them is an ordinary rise."""
MORE_VALUES, MORE_REPEATS = 2.5, 2.0
"""The weights of the logarithm of the number of values set aside, and of the mean number of readings of each."""
COMES_BACK = 7.0
"""The most that the cost of false readings is reduced by, where the dial leaps back to just where it was."""
NEWEST, OLDEST, RECORD = 4.0, 8.0, 2.5
"""The cost of setting aside a zero or a fall: at the newest end, at the oldest end, and in a swap record."""
BORNE_OUT = 11.0
"""Added for each ordinary step among the readings that are set aside at an end."""

CLOSE, UNSURE = 2.0, 8.0
"""Two stories whose costs differ by less than CLOSE are a close call.

For a story that sets zeros aside as false the margin is UNSURE, and within it the usage does not count as measured.
"""
