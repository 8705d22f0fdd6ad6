"""Every screening rule."""

from meterlake.fjd.screening import behaviour, clocks, dial_units, dial_values

RULES = (*dial_values.RULES, *dial_units.RULES, *behaviour.RULES, *clocks.RULES)
