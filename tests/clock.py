"""A clock that moves only when told to, and solvers that spend a second of it on each step."""

from functools import partial

import numpy as np

import metricopt as mo
from tests import cases


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def tick(self, seconds):
        self.now += seconds


def prox(seed=0):
    return mo.MetricProx(cases.symmetric(seed=seed), 0.8 * mo.RowSparsity())


class Ascent:
    """On the multiplier of the (2,1)-norm. Making a reported iterate takes ``making`` seconds."""

    name = "ASCENT"

    def __init__(self, clock=None, *, step=1.0, making=0, reports=True):
        self.clock, self.step, self.making, self.reports = clock or Clock(), step, making, reports

    def accepts(self, form):
        return isinstance(form, mo.forms.SpectralProx)

    def cost(self, form):
        return 0.0

    def made(self, candidate):
        self.clock.tick(self.making)
        return candidate

    def solve(self, form, monitor):
        U = np.zeros_like(form.V)
        for n_iter in monitor.iterations(10_000):
            self.clock.tick(1)
            A = form.minimiser(U)
            U = form.admissible(U + self.step * A)
            candidate = mo.Candidate(A=A, dual=U, n_iter=n_iter)
            if self.reports:
                monitor.report(n_iter, partial(self.made, candidate))
            if monitor.certifies(candidate):
                break
        return candidate


class Released:
    """The same method, under the protocol that has no monitor."""

    name = "RELEASED"

    def __init__(self, clock=None):
        self.inner = Ascent(clock)

    def supports(self, model):
        return isinstance(model, mo.MetricProx)

    def solve(self, model, *, tol, max_iter, time_limit, start):
        found = model.solve(self.inner, tol=tol, max_iter=max_iter, check="off")
        return mo.Candidate(A=found.A, dual=found.dual, n_iter=found.n_iter)


class Timed(Ascent):
    """Its runs take these seconds in turn. An exception among them is raised instead."""

    def __init__(self, clock, name, *seconds):
        super().__init__()
        self.name, self.watched, self.seconds = name, clock, list(seconds)

    def solve(self, form, monitor):
        if isinstance(taken := self.seconds.pop(0), Exception):
            raise taken
        found = super().solve(form, monitor)
        self.watched.tick(taken)
        return found
