"""What a model keeps between solves."""

import threading
from dataclasses import dataclass, field
from typing import Any

from metricopt._support.parallel import Deadline
from metricopt.solvers.protocol import Candidate


@dataclass
class Workspace:
    """What models of one shape share. A CVXPY problem neither pickles nor is thread-safe."""

    start: Candidate | None = None
    deadline: Deadline = field(default_factory=Deadline)  # For the proof now being sought.
    is_reference: bool = False  # A solve for a proof starts no other.
    kept: dict[str, Any] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()
