"""What an OBIS code (IEC 62056-61), such as 1-1:1.8.0, says about its values."""

import re
from typing import NamedTuple

from meterlake.core.data_types import DataType
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules

_CODE = re.compile(r"(?:(\d+)-\d+:)?(\d+)\.(\d+)(?:\.(\d+))?(?:[*.]\d+)?")
_ELECTRICITY, _GAS = 1, 7
_POWERS = {1: "kW", 2: "kW", 9: "kVA", 10: "kVA", 15: "kW", 16: "kW"} | dict.fromkeys(range(3, 9), "kvar")
"""By value group C. The same quantities of one phase have 20, 40 or 60 added."""
_NET_POWER = 16
_REGISTER = 8
_MEAN_POWERS = (4, 5)
_AMOUNTS = (9, 10, 29, 30)
_GAS_VOLUMES = (*range(1, 7), *range(11, 17), *range(21, 27))
_GAS_ENERGIES = range(31, 37)
_GAS_MASSES = range(61, 67)
_GAS_PROFILE = 99
"""With this in value group C, the quantity is in group D, and its processing in group E."""
_GAS_INDEXES = range(4)
"""The kinds of processing that give the dial itself. Higher numbers give differences, such as 15 and 17 by the hour."""


class Meaning(NamedTuple):
    data_type: DataType | None = None
    unit: str = ""
    """The one that the market implies where a message gives none."""
    is_dial_profile: bool = False
    """Whether the code stands for a dial that is reported for each period, so that periods are no sign of usage."""


def meaning(code: str, rules: ReadingRules = CURRENT_RULES) -> Meaning:
    """The data type and unit that a code implies. The meaning of a code that is not OBIS is empty.

    >>> codes = "1-1:1.8.0", "1-1:5.29.0", "1-1:1.6.0", "7-20:99.33.17", "7-1:99.23.2"
    >>> [tuple(map(str, meaning(code)[:2])) for code in codes]
    [('Acc', 'kWh'), ('Interval', 'kvarh'), ('Inst', 'kW'), ('Interval', 'kWh'), ('Acc', 'm3')]
    """
    if not (found := _CODE.fullmatch(code)):
        return Meaning()
    medium, quantity, processing = int(found[1] or _ELECTRICITY), int(found[2]), int(found[3])
    if medium == _ELECTRICITY:
        return _electricity(quantity, processing)
    if medium == _GAS:
        if quantity != _GAS_PROFILE:
            return _gas(quantity, processing in _GAS_INDEXES, rules)
        is_index = rules.knows_gas_dials_and_masses and found[4] is not None and int(found[4]) in _GAS_INDEXES
        return _gas(processing, is_index, rules)._replace(is_dial_profile=is_index)
    return Meaning()


def _electricity(quantity: int, processing: int) -> Meaning:
    if quantity > 80:
        return Meaning()
    if not (power := _POWERS.get(quantity % 20)):
        return Meaning(DataType.INST)
    if processing == _REGISTER:
        return Meaning(DataType.NET if quantity % 20 == _NET_POWER else DataType.ACC, f"{power}h")
    if processing in _AMOUNTS:
        return Meaning(DataType.INTERVAL, f"{power}h")
    return Meaning(DataType.INTERVAL if processing in _MEAN_POWERS else DataType.INST, power)


def _gas(quantity: int, is_index: bool, rules: ReadingRules) -> Meaning:
    unit = "m3" if quantity in _GAS_VOLUMES else "kWh" if quantity in _GAS_ENERGIES else ""
    if quantity in _GAS_MASSES and rules.knows_gas_dials_and_masses:
        unit = "kg"
    if not unit:
        return Meaning(DataType.INST)  # such as pressure, the conversion factor or the calorific value
    return Meaning(DataType.ACC if is_index else DataType.INTERVAL, unit)
