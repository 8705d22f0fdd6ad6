"""The installed `meterlake` command leaves the libraries beside it usable by a user's own code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import csv_text, series

pytestmark = pytest.mark.slow

METERLAKE = Path(sys.executable).with_name("meterlake")

DECODER = """
    import io

    import pandas as pd

    def decode(payload, message):
        return pd.read_csv(io.BytesIO(payload)).assign(meter=message["topic"], funcid="PAP").to_dict("records")
    """
MODEL = """
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    def peaks(servicedata_1h):
        hours = pd.DataFrame(servicedata_1h.select("meter", "data_value").collect().to_dicts())
        return pl.from_arrow(pa.table(hours.groupby("meter", as_index=False).max()))
    """


def run_command(site, *import_paths):
    """Run in a process of its own, which has imported only what the console script does."""
    search_path = os.pathsep.join(filter(None, [*map(str, import_paths), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [METERLAKE, "--project", site.folder, "--now", site.now, "run"],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_users_decoder_can_use_pandas(site):
    site.write("plugins/frames-1.dist-info/METADATA", "Name: frames\nVersion: 1\n")
    site.write("plugins/frames-1.dist-info/entry_points.txt", "[meterlake.decoders]\nframe = frames:decode\n")
    site.write("plugins/frames.py", DECODER)
    payload = "receivetime,data\n2024-03-04 00:00,100\n2024-03-04 01:00,103\n"
    site.drop("day.messages", json.dumps({"decoder": "frame", "topic": "M1", "payload": payload}))
    run_command(site, site.folder / "plugins")
    assert site.column("SELECT detail FROM quarantine") == []
    assert site.column("SELECT data FROM original ORDER BY receivetime") == [100, 103]


def test_a_users_model_can_use_pandas(site):
    """The same run loads the readings, so pyarrow has looked for pandas before the model does."""
    site.write("sql/peaks.py", MODEL)
    site.drop("day.csv", csv_text(series([100, 101, 104, 106])))
    run_command(site)
    assert site.rows("SELECT meter, round(data_value, 6) FROM peaks") == [("M1", 3)]
