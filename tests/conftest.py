import time

import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.clock import Clock

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def small_matrices_need_one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(time, "perf_counter", fake)
    monkeypatch.setattr(time, "time", fake)
    return fake
