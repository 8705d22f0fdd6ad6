"""registry/corrections: why the registry was corrected for a closed period, in words for the tenants."""

import re
from typing import NamedTuple

from meterlake.config.settings import Settings
from meterlake.registry.sheets import pages


class Correction(NamedTuple):
    """An empty building, tenant_sign or item stands for all."""

    period: str
    building: str
    tenant_sign: str
    item: str
    reason: str

    def explains(self, period: str, building: str, tenant_sign: str, item: str) -> bool:
        named = zip((self.building, self.tenant_sign, self.item), (building, tenant_sign, item), strict=True)
        return self.period == period and all(ours in ("", theirs) for ours, theirs in named)


def read_period(text: str) -> str:
    """A spreadsheet turns a month into its first day, so that is read too.

    >>> read_period("2024-3"), read_period("2024-03-01 00:00:00")
    ('2024-03', '2024-03')
    """
    if not (found := re.fullmatch(r"((?:19|20)\d\d)[-/]?(0?[1-9]|1[0-2])([-/]0?1([ T]00:00(:00)?)?)?", text)):
        raise ValueError(f'"{text}" is not a billing period, such as 2024-03')
    return f"{found[1]}-{int(found[2]):02}"


def load(settings: Settings) -> list[Correction]:
    found: list[Correction] = []
    for page in pages(settings, "corrections", ("period", "reason"), ("building", "tenant_sign", "item")):
        page.text("period", required=True)
        names = map(page.ids, ("building", "tenant_sign", "item"))
        found += map(Correction, page.parsed("period", read_period), *names, page.text("reason", required=True))
    return found
