"""Runs the benchmarks named, or lists them: python benchmarks/run.py [NAME ...|all]. See docs/performance.md."""

import sys
import tempfile
from pathlib import Path

import baselines
import grid_company
import loading
import systems
import tenants
import tenfold
import using

KNOWN = {
    benchmark.__name__: benchmark
    for module in (loading, grid_company, using, tenfold, baselines, tenants, systems)
    for benchmark in module.BENCHMARKS
}


def main(names):
    if not names or set(names) - {"all", *KNOWN}:
        sys.exit(f"Name any of: all {' '.join(KNOWN)}")
    for name in KNOWN if "all" in names else names:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="meterlake-") as work:
            for label, found in KNOWN[name](Path(work)):
                print(f"  {label}: {found}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
