"""This tree's times over an earlier release's, on the same work, in turns.

python -m problems.benchmarks.release --data DIR --against CHECKOUT
"""

import argparse
import importlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from problems import harness

SECONDS = 0.6  # Each side repeats a piece of work for about this long, and keeps its best time.


def _use(checkout):
    """Nothing here imports metricopt before this has said where it is."""
    sys.path.insert(0, str(checkout))
    assert Path(importlib.import_module("metricopt").__file__).is_relative_to(checkout)
    sys.path.remove(str(checkout))  # The workloads are this tree's on both sides.


def _workloads():
    return importlib.import_module("problems.benchmarks.workloads").WORKLOADS


def _names():
    return list(_workloads())


@cache
def _prepared(key, data):
    return _workloads()[key](data)


def _seconds(key, data):
    work = _prepared(key, data)
    with threadpool_limits(1):
        started = time.process_time()
        work()
        return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="holds regression/ and classification/")
    parser.add_argument("--against", required=True, type=Path, help="a checkout of the release")
    parser.add_argument("--only", default="", help="only the work whose name has this in it")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where results are kept")
    options = parser.parse_args()
    ours, theirs = (
        ProcessPoolExecutor(1, get_context("spawn"), _use, (checkout.resolve(),))
        for checkout in (Path(__file__).parents[2], options.against)
    )

    def measure(benchmark, row, case):
        key, times = (benchmark, row, case), []
        while (
            len(times) < 2 and sum(map(max, times)) < 10 * SECONDS or sum(map(max, times)) < SECONDS
        ):
            times.append(
                [side.submit(_seconds, key, options.data).result() for side in (ours, theirs)]
            )
        return dict(zip(("seconds", "release"), map(min, zip(*times, strict=True)), strict=True))

    with ours, theirs:
        keys = [key for key in ours.submit(_names).result() if options.only in str(key)]
        cases = [dict(zip(("benchmark", "row", "case"), key, strict=True)) for key in keys]
        found = harness.run(options.out / "release", measure, cases)
    found["ratio"] = found.seconds / found.release
    rows = found.groupby(["benchmark", "row"], sort=False)
    table = {"mean": rows.ratio.agg(harness.geometric_mean), "worst": rows.ratio.max()}
    harness.show("Time over the release's", pd.DataFrame({**table, "seconds": rows.seconds.sum()}))
    harness.show("By benchmark", found.groupby("benchmark").ratio.agg(harness.geometric_mean))


if __name__ == "__main__":
    main()
