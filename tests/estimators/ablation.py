"""Take each stage and rule out of MetricSVR, in a copy of the package.

python -m tests.estimators.ablation --data DIR    # How the test RMSE changes. It resumes.
python -m tests.estimators.ablation               # Whether a test then fails.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.benchmarks import raw_tables
from problems.datasets import PAPER_SETS, n_splits, split
from tests.estimators.stages import STAGES

ROOT = Path(__file__).parents[2]
FIRST_SPLIT, SPLITS = 100, {20: 6, 5: 2, 2: 1}  # Fewer than the benchmark's, and other ones.
TABLES = ["ames", "diamonds", "hotel_rates", "car_prices", "biomass", "meats"]
TABLES += ["mlc_churn", "attrition", "glass", "segment"]


def run_without(stage, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("metricopt", "tests", "problems"):
            shutil.copytree(ROOT / part, Path(folder, part))
        if stage:
            path = Path(folder, "metricopt", stage.file)
            path.write_text(path.read_text().replace(stage.old, stage.new))
        command, environment = [sys.executable, "-m", *arguments], {"PYTHONPATH": folder}
        return subprocess.run(
            command, cwd=folder, env=os.environ | environment, capture_output=True
        )


def measure(options, name, k):
    """A stage that follows the members starts from those of the whole method."""
    if name in TABLES:
        return raw_tables.measure(options.data, name, k, "ours")
    X, y, X_test, y_test = split(options.data, name, k)
    kept, stage = options.out / f"{name}_{k}.pickle", STAGES.get(options.worker)
    model = mo.MetricSVR(views=None, warm_start=True, random_state=0)
    if stage and not stage.in_members:
        model = pickle.loads(kept.read_bytes())
    model.fit(X, y)
    if not stage:
        kept.write_bytes(pickle.dumps(model))
    return {"error": harness.rmse(y_test, model.predict(X_test))}


def whole(stage):
    return "whole tables" if STAGES[stage].on_tables else "whole"


def errors(options, stage):
    counts = {name: SPLITS[n_splits(name)] for name in PAPER_SETS}
    if stage == "whole tables" or stage in STAGES and STAGES[stage].on_tables:
        counts = dict.fromkeys(TABLES, 2)
    cases = [{"name": name, "k": FIRST_SPLIT + k} for name in counts for k in range(counts[name])]
    table = harness.run(options.out / stage.replace(" ", "-"), partial(measure, options), cases)
    return table.groupby("name").error.mean()


def ablate(options):
    ratios, paths = {}, ["--data", options.data.resolve(), "--out", options.out.resolve()]
    for name in [*sorted(set(map(whole, options.only))), *options.only]:
        done = run_without(STAGES.get(name), __spec__.name, *paths, "--worker", name)
        assert not done.returncode, done.stderr.decode()
        if name not in STAGES:
            continue
        found = errors(options, name) / errors(options, whole(name))
        ratios[name] = harness.geometric_mean(found), found.max(), found.idxmax()
        print(name, *ratios[name], flush=True)
    table = pd.DataFrame(ratios, ["mean", "worst", "on"]).T
    harness.show("Test error without the stage, over that with it", table)


def untested(options):
    survivors = 0
    for name in options.only:
        test = f"tests/estimators/{STAGES[name].test}"
        caught = run_without(STAGES[name], "pytest", "-xq", test).returncode == 1
        survivors += not caught
        print("caught  " if caught else "SURVIVED", name, flush=True)
    return survivors


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/ablation"))
    parser.add_argument("--only", nargs="+", choices=list(STAGES), default=list(STAGES))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        with threadpool_limits(1):
            errors(options, options.worker)
    else:
        sys.exit(ablate(options) if options.data else untested(options))
