"""Seeded random sequences of everything that an operator does. Each must end as `rebuild` and `restore` do."""

import random
import re

import pytest
from support import SEEDS, assert_same_figures, hours, series

pytestmark = pytest.mark.slow
METERS = ("A", "B", "C")


class Operator:
    """Each method is one operation, and gives its command line, or nothing if it cannot be done yet."""

    def __init__(self, site, seed):
        self.site, self.rng, self.files = site, random.Random(seed), []

    def _export(self, header):
        """Three days of a dial. It overlaps other files, and may differ from them."""
        meter, first, offset = self.rng.choice(METERS), self.rng.randrange(-200, 100), self.rng.choice([0, 0, 0.5])
        values = [5000 + 2 * (first + hour) + offset if self.rng.random() < 0.9 else None for hour in range(72)]
        rows = [f"B,{meter},PAP,{time},{value}" for *_, time, value in series(values, start=hours(first))]
        self.files.append(name := f"{len(self.files)}-{self.rng.randrange(10**6)}.csv")
        return self.site.write(f"files/{name}", "\n".join([header, *rows]))

    def _loaded(self):
        names = self.site.column("SELECT name FROM deliveries WHERE status = 'loaded' ORDER BY name")
        return names and self.rng.choice(names)

    def _meter(self):
        meters = self.site.column("SELECT DISTINCT meter FROM original ORDER BY meter")
        return meters and self.rng.choice(meters)

    def load(self):
        return "run", self._export("building,meter,funcid,receivetime,data")

    def mapped_load(self):
        options = "--building B --meter Id --time Date --value Reading=PAP:Acc:kWh"
        return "run", self._export("Site,Id,Kind,Date,Reading"), *options.split()

    def edit_registry(self):
        rows = [f"B,{meter},PAP,Acc,kWh,{self.rng.choice([1, 40, 80])}" for meter in METERS]
        self.site.points("\n".join(rows), "unit,multiplier")
        return ("run",)

    def edit_settings(self):
        name, value = self.rng.choice([("grid", '"1h"'), ("grid", '"5min"'), ("completeness", "0.5")])
        path = self.site.folder / "meterlake.toml"
        others = re.sub(rf"(?m)^{name} = .*\n", "", path.read_text())
        path.write_text(f"{name} = {value}\n{others}")
        return ("run",)

    def repair(self):
        meter, time = self._meter(), hours(self.rng.randrange(-150, 100))
        kind = self.rng.choice([("--set-aside",), ("--usage", 7)])
        period = "--time", time, "--until", time + (hours(5) - hours(0))
        return meter and ("repair", f"B/{meter}/PAP", *period, *kind, "--reason", "test")

    def withdraw(self):
        return (name := self._loaded()) and ("withdraw", name)

    def replay(self):
        return (name := self._loaded()) and ("replay", name, *self.rng.choice([(), ("--timezone", "Asia/Tokyo")]))

    def rename(self):
        old, new = self._meter(), self.rng.choice(METERS)
        return old and ("rename", f"B/{old}", f"B/{new}", "--reason", "test")

    def close(self):
        return "close", "2024-02"

    def maintain(self):
        return ("maintain",)

    def change_clock(self):
        self.site.now = self.rng.choice(["2024-03-20 08:00", "2024-06-01 12:00", "2031-01-01 00:00"])
        return ("run",)


OPERATIONS = [name for name in vars(Operator) if not name.startswith("_")]
MAY_BE_REFUSED = ("repair", "rename", "close")


@pytest.mark.parametrize("seed", [*SEEDS[:2], *SEEDS[4:]])
def test_any_sequence_of_operations_equals_rebuild_and_restore(site, seed):
    site.points("*,*,PAP,Acc,kWh", "unit")
    site.write("registry/tariffs.csv", "tariff,charge,kind,price,unit\nt,energy,energy,1,kWh\n")
    site.write("registry/tenants.csv", "building,tenant_sign,item,members,tariff\nB,Shop,power,funcid = 'PAP',t\n")
    operator = Operator(site, seed)
    shuffled = operator.rng.sample([*OPERATIONS, "load", "mapped_load"], len(OPERATIONS) + 2)
    for name in ["load", "mapped_load", "load", *shuffled]:
        if command := getattr(operator, name)():
            code, said = site.cli(*command)
            assert code == 0 or (code == 2 and name in MAY_BE_REFUSED), (command, said)
    site.assert_equals_rebuild()

    before = site.figures()
    (site.folder / "lake").rename(site.folder / "old")
    code, said = site.cli("restore", site.folder / "old")
    assert code == 0, said
    assert_same_figures(site.figures(), before)
