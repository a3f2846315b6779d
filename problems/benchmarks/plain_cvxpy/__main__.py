"""Count false certificates and refusals of mo.certify on what plain CVXPY returns.

python -m problems.benchmarks.plain_cvxpy --problems 2000
"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from problems import harness
from problems.benchmarks.plain_cvxpy import examine, tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=2000, help="how many seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where results are kept")
    options = parser.parse_args()
    cases = [{"seed": seed} for seed in range(options.first, options.first + options.problems)]
    with threadpool_limits(1):
        done = harness.run(options.out / "plain_cvxpy", lambda seed: {"runs": examine(seed)}, cases)
    records = [record for runs in done.runs for record in runs]
    harness.show(f"{len(cases)} problems, {len(records)} solves", tally(records))
    worst = max((each["error"] for each in records if each.get("passed")), default=0.0)
    print(f"The largest error that passed: {worst:.2g}")


if __name__ == "__main__":
    main()
