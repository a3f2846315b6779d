"""Examine many seeds. Each chunk is a file, so a stopped run resumes."""

import json
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from problems.benchmarks.soundness import case, examine
from problems.benchmarks.soundness.report import record

CHUNK = 50


def run_chunks(folder, seeds, named=None, jobs=1):
    folder.mkdir(parents=True, exist_ok=True)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    work = partial(_records, folder, named)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        results = (pool.map if jobs > 1 else map)(work, chunks)
        return [each for chunk in tqdm(results, folder.name, len(chunks)) for each in chunk]


def _records(folder, named, seeds):
    path = folder / f"{seeds[0]:06}-{seeds[-1]:06}.json"
    if not path.exists():
        with threadpool_limits(1):
            records = [_record(seed, named) for seed in seeds]
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(records))
        draft.replace(path)
    return json.loads(path.read_text())


def _record(seed, named):
    started = time.perf_counter()
    try:
        return record(examine(case(seed), named), time.perf_counter() - started)
    except Exception as error:
        error.add_note(f"While examining seed {seed}.")
        raise
