"""A fault of the program is not blamed on the files, and a file's fault does not stop the others."""

import io
import zipfile

import pytest
from support import csv_text, series

from meterlake.formats import detection

pytestmark = pytest.mark.slow


def broken(*arguments, **options):
    raise IndexError("injected")


@pytest.mark.parametrize(
    "place", ["pipeline.points.screen_and_validate", "ingest.merging.merge.add", "ingest.files.acceptance.accept"]
)
def test_a_fault_outside_reading_stops_the_run_and_leaves_the_files(site, monkeypatch, place):
    files = [site.drop(f"{meter}.csv", csv_text(series([1, 3], meter))) for meter in ("M1", "M2")]
    with monkeypatch.context() as patch:
        patch.setattr(f"meterlake.{place}", broken)
        code, said = site.cli("run")
    assert (code, "a fault in meterlake: IndexError: injected" in said) == (2, True), said
    assert all(file.exists() for file in files)
    assert site.rows("FROM deliveries") == []
    assert site.run().exit_code == 0
    assert site.totals() == [4] * 4


def test_a_file_that_makes_its_reader_fail_is_rejected_alone(site, monkeypatch):
    open_sheets = detection.open_sheets
    monkeypatch.setattr(
        detection,
        "open_sheets",
        lambda path, name, *rest, **named: (broken if "bad" in name else open_sheets)(path, name, *rest, **named),
    )
    monkeypatch.setattr(detection, "unpack", broken)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as bundle:
        bundle.writestr("inner.csv", csv_text(series([1, 9], "M3")))
    site.drop("bad.zip", packed.getvalue())
    site.drop("bad.csv", csv_text(series([1, 9], "M2")))
    site.drop("good.csv", csv_text(series([1, 3])))
    result = site.run()
    assert sorted(delivery.name for delivery in result.rejected) == ["bad.csv", "bad.zip"]
    assert site.totals() == [2] * 4
