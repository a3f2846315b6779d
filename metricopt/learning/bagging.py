"""Fitting the members of an ensemble, locally or on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline, run_jobs
from metricopt.learning.resampling import Sampler, Split, restrict


@dataclass(frozen=True, eq=False)
class Share:
    """All that a member is sent: its own rows, and how they may be split further."""

    X: Array
    y: Any
    X_val: Array
    y_val: Any
    pairs: Any
    splits: list[Split] | None
    seed: int
    deadline: Deadline


def _fit_unless_late(task: Callable[[Share], Any], share: Share, required: bool) -> Any:
    return task(share) if required or not share.deadline.passed else None


def fit_members(
    task: Callable[[Share], Any],
    X: Array,
    y: Any,
    pairs: Any,
    held_out: tuple[Array, Array] | None,
    sampler: Sampler,
    members: range,
    *,
    n_jobs: int | None,
    deadline: Deadline,
    verbose: bool,
) -> list[Any]:
    """``task`` on each member's rows. After the deadline only member 0 is still started."""

    if not members:
        return []

    def jobs() -> Iterator[tuple[Any, ...]]:
        for member in members:
            if member and deadline.passed:
                return
            train, validation = sampler.draw(member)
            X_val, y_val = held_out or (X[validation], None if y is None else y[validation])
            share = Share(
                X[train],
                None if y is None else y[train],
                X_val,
                y_val,
                None if pairs is None else pairs.subset(train),
                restrict(sampler.splits, train),
                int(sampler.rng(3, member).integers(2**31)),
                deadline,
            )
            yield task, share, member == 0

    label = "members" if verbose else None
    fitted = list(
        run_jobs(_fit_unless_late, jobs(), n_jobs=n_jobs, total=len(members), label=label)
    )
    # Keeping a prefix lets warm_start carry on from the next member.
    return fitted[: next((k for k, member in enumerate(fitted) if member is None), len(fitted))]
