"""Makes project.tar.xz: a small project of generated data, whose lake the first release wrote.

Run it with that release's `src` folder as PYTHONPATH.
"""

import datetime as dt
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from itertools import accumulate
from pathlib import Path

START = dt.datetime(2024, 3, 29)
DAYS = 5
READINGS = {
    # Exports 16 kWh a day, but is typed Acc.
    "NET": list(accumulate(([0.5] * 8 + [-3] * 8 + [0.5] * 8) * DAYS, initial=5000)),
    "MAIN": [1000 + 10 * hour for hour in range(24 * DAYS + 1)],
    # Usage per hour, with one sentinel on 30 March.
    "SHOP": [65535 if hour == 36 else 2 for hour in range(24 * DAYS)],
}
FILES = {
    "registry/points.csv": "building,meter,funcid,data_type,unit\n"
    "B,NET,E,Acc,kWh\nB,MAIN,E,Acc,kWh\nB,SHOP,E,Interval,kWh",
    "registry/objects.csv": "building,object_sign,funcid,formula,unit\nB,office,usage,MAIN.E - SHOP.E,kWh",
    "registry/tenants.csv": "building,tenant_sign,item,formula,tariff\n"
    "B,Shop,power,SHOP.E,flat\nB,Owner,power,MAIN.E,flat",
    "registry/tariffs.csv": "tariff,charge,kind,price,unit\nflat,energy,energy,0.5,kWh",
    "sql/doubled.sql": "-- Key: building, meter, funcid\n-- Time: data_time\n-- Grain: 1d\n-- Scope: point\n"
    "SELECT building, meter, funcid, data_time, 2 * data_value AS doubled FROM servicedata_1d",
    "inbox/wells.json": json.dumps(
        {"submission": "register", "dataRegion": "DQ", "mdType": "CD_WELL", "data": [{"name": "W1"}]}
    ),
    "inbox/readings.csv": "building,meter,funcid,receivetime,data\n"
    + "\n".join(
        f"B,{meter},E,{START + dt.timedelta(hours=hour)},{value}"
        for meter, values in READINGS.items()
        for hour, value in enumerate(values)
    ),
}
MACHINE_FILES = {"catalog.duckdb", "_followed.json", "_lock", "_scratch"}
"""These hold the folder's path, or nothing. The first command makes them again."""


def make(folder):
    def meterlake(now, *arguments):
        subprocess.run([sys.executable, "-m", "meterlake", "--now", now, *arguments], cwd=folder, check=True)

    meterlake("2024-03-01", "init", ".", "--timezone", "Asia/Shanghai", "--grid", "1h")
    for name, text in FILES.items():
        (folder / name).write_text(f"{text}\n")
        os.utime(folder / name, (START.timestamp(),) * 2)
    meterlake("2024-04-05 10:00", "run")
    repair = ["B/MAIN/E", "--time", "2024-03-30 00:00", "--reading", "1245", "--reason", "misread", "--author", "Ann"]
    meterlake("2024-04-05 11:00", "repair", *repair, "--override")
    meterlake("2024-04-05 12:00", "close", "2024-03", "--author", "Ann")


def anonymous(entry):
    if Path(entry.name).name in MACHINE_FILES:
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=int(START.timestamp()), deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        with tarfile.open(Path(__file__).with_name("project.tar.xz"), "w:xz") as archive:
            archive.add(scratch, ".", filter=anonymous)
