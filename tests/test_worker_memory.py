import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource
import numpy as np
from metricopt._support.parallel import run_jobs

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        [np.ones((450, 450)) for _ in range(5)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(*run_jobs(faults, [()], n_jobs=1))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is glibc's behaviour.")
def test_a_fresh_process_reuses_the_memory_of_its_jobs_matrices():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    pages_of_one_round = 5 * 450 * 450 * 8 / 4096
    assert int(done.stdout) < 3 * pages_of_one_round
