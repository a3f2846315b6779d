"""What the experiments share: arguments, resumable runs, timing and scores."""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm


def arguments(description, parts=()):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", required=True, help="holds regression/ and classification/")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where results are kept")
    if parts:
        parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def run(folder, measure, cases):
    """A table of ``measure(**case)``. Each result is a file, so a stopped run resumes."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for case in tqdm(cases, desc=folder.name):
        path = folder / ("_".join(map(str, case.values())).replace(" ", "-") + ".json")
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.write_text(json.dumps({**case, **measure(**case)}))
            draft.replace(path)
        rows.append(json.loads(path.read_text()))
    return pd.DataFrame(rows)


def timed(function, repeats=1):
    """The least wall-clock time of several calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB.


def _watched(function, arguments, keywords):
    with threadpool_limits(1):
        seconds, result = timed(lambda: function(*arguments, **keywords))
    return {**result, "seconds": seconds, "peak GB": peak_gigabytes()}


def in_new_process(function, *arguments, **keywords):
    """A measurement on one thread, with the peak memory of its whole process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_watched, function, arguments, keywords).result()


def rmse(y, predicted):
    return float(np.sqrt(np.mean((np.asarray(y) - predicted) ** 2)))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format)}")
