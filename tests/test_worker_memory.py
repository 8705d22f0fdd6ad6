"""A worker's allocator, in the environment that Dask starts it with."""

import os
import platform
import subprocess
import sys

import pytest

COUNT_FAULTS = """
import resource
from meterlake.pipeline import cluster

def page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(200):
        b"x" * 1_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

as_started = page_faults()
cluster._reuse_freed_memory()
print(as_started, page_faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has these thresholds")
def test_a_worker_reuses_freed_memory():
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_FAULTS], env=environment)
    as_started, afterwards = map(int, printed.split())
    assert afterwards * 20 < as_started
