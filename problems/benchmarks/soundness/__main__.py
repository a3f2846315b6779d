"""Count false certificates, false bounds and refusals on generated problems.

python -m problems.benchmarks.soundness --problems 20000 --jobs 2
python -m problems.benchmarks.soundness --show 17
"""

import argparse
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from problems.benchmarks.soundness import case, examine
from problems.benchmarks.soundness.chunks import run_chunks
from problems.benchmarks.soundness.report import account, summary


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=20_000, help="how many seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--out", type=Path, default=Path("results"), help="where results are kept")
    parser.add_argument("--named", type=int, help="run only this many named solvers a problem")
    parser.add_argument("--default-only", dest="named", action="store_const", const=0)
    parser.add_argument("--show", type=int, metavar="SEED", help="print one case and its runs")
    options = parser.parse_args()
    if options.show is not None:
        with threadpool_limits(1):
            examination = examine(case(options.show), options.named)
        with np.errstate(all="ignore"):
            print(account(examination))
        return
    seeds = range(options.first, options.first + options.problems)
    folder = options.out / ("soundness" if options.named is None else f"soundness-{options.named}")
    print(summary(run_chunks(folder, seeds, options.named, options.jobs)))


if __name__ == "__main__":
    main()
