"""Compiled code is never stale, is never waited for, and does without a folder to write to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import csv_text, series

import meterlake

pytestmark = pytest.mark.slow

ENTRY = """
import sys
import helper
from meterlake.core.compiled import Compiled

def total(number):
    return number + helper.more()

LOOP = Compiled("entry:LOOP", total, [sys.modules[__name__], helper], seconds=60)
"""


@pytest.fixture
def said(tmp_path):
    (tmp_path / "entry.py").write_text(ENTRY)
    (tmp_path / "helper.py").write_text("def more(): return 1")

    def run(program="", **variables):
        """Whether the function was there at once, and what it gives."""
        asking = "print(bool(LOOP.get([1])), LOOP.get([1], wait=True)(1))"
        command = [sys.executable, "-B", "-c", f"from entry import LOOP\n{program}\n{asking}"]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert not done.stderr
        return done.stdout.strip()

    return run


def test_code_is_saved_and_neither_stale_nor_damaged_code_is_run(said, tmp_path):
    assert [said(), said()] == ["False 2", "True 2"]
    (saved,) = (tmp_path / "cache").rglob("*.nbc")
    saved.write_bytes(saved.read_bytes()[:-100])
    assert [said(), said()] == ["False 2", "True 2"]
    assert said(NUMBA_BOUNDSCHECK="0") == "False 2"
    (tmp_path / "helper.py").write_text("def more(): return 2")
    assert said() == "False 3"


def test_a_process_keeps_its_own_code_through_an_upgrade(said):
    assert [said("open('helper.py', 'w').write('def more(): return 2')"), said()] == ["False 2", "True 3"]


def test_it_is_compiled_in_place_if_no_process_can_be_started(said):
    assert said("import sys; sys.executable = '/no/such/python'") == "False 2"


def test_it_is_compiled_in_place_if_no_folder_at_all_is_writable(said):
    assert said("import tempfile; tempfile.tempdir = 'entry.py'", NUMBA_CACHE_DIR="entry.py") == "False 2"


def command(site, *arguments, program=""):
    program = f"import sys; from meterlake.cli import main; code = main(); {program or 'pass'}; sys.exit(code)"
    return [sys.executable, "-c", program, "--project", site.folder, "--now", site.now, "run", *arguments]


def faulty_file(site, meters):
    values = [0 if at % 200 == 100 else 5000 + at for at in range(1000)]
    readings = [one for meter in range(meters) for one in series(values, f"M{meter}", step=60)]
    return site.write("day.csv", csv_text(readings))


def test_a_small_run_does_not_load_numba(site):
    subprocess.run(command(site, faulty_file(site, 10), program="assert 'numba' not in sys.modules"), check=True)


def test_a_large_faulty_file_loads_where_the_install_the_home_and_the_cache_are_not_writable(site, tmp_path):
    """Permissions do not stop root, so a file stands where each folder would be made."""
    package = Path(meterlake.__file__).parent
    installed = shutil.copytree(package, tmp_path / "install" / "meterlake", ignore=shutil.ignore_patterns("__py*"))
    for name in ("sql", "data"):
        if not (installed / name).exists():
            shutil.copytree(package.parents[1] / name, installed / name)
    for folder in {module.parent for module in installed.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    (temporary := tmp_path / "temporary").mkdir()
    variables = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    variables |= {"PYTHONPATH": str(installed.parent), "TMPDIR": str(temporary), "NUMBA_BOUNDSCHECK": "0"}
    file = faulty_file(site, 130)
    arguments = command(site, file, program="from meterlake.formats import scanner; assert scanner.is_ready(wait=True)")
    done = subprocess.run(arguments, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert file.stat().st_size > 4 * 1024**2 and not list(temporary.iterdir())
    assert site.one("SELECT sum(data_value) FROM servicedata_1d") == pytest.approx(130 * 999)
