"""Send a decision's writes: many at once, at a bounded rate, and more slowly where they fail.

`apply` returns only when each write is answered, so the next snapshot shows them all.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from math import inf

import structlog

from provisor.controller.metrics import Metrics
from provisor.controller.writer import Write
from provisor.kube import Conflict, KubeError, NotFound, Rejected, TooManyRequests
from provisor.model.actions import (
    CreateMachine,
    DeletePod,
    EvictPod,
    RefreshPods,
    UpdateGroup,
    UpdateMachine,
    UpdateNode,
    UpdateProvisioner,
    UpdateQueue,
)
from provisor.model.machines import Machine

log = structlog.get_logger(__name__)

_THREADS = 12
_PER_SECOND = 500.0
# Writes that have not begun by then are left to the next decision, so that it is not kept waiting.
_TURN_SECONDS = 3.0
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_EVICTION_WAIT = 0.25, 30.0, 5.0
_FORGET_SECONDS = 120.0


@dataclass
class Outcome:
    done: list[Write] = field(default_factory=list)
    undone: list[Write] = field(default_factory=list)
    errors: list[tuple[Write, KubeError]] = field(default_factory=list)  # those worth telling a person
    retry_at: float = inf


class Applier:
    def __init__(
        self,
        write: Callable[[Write], None],
        may_write: Callable[[], bool],
        metrics: Metrics,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._write, self._may_write, self._metrics, self._clock = write, may_write, metrics, clock
        self._pool = ThreadPoolExecutor(_THREADS, "write")
        self._pace = _Pace()
        self._failing: dict[tuple[str, str], tuple[int, float]] = {}  # failures so far, and the next try
        self._in_doubt: dict[str, Machine] = {}

    @property
    def in_doubt(self) -> bool:
        """Whether a Machine may exist that no snapshot shows. Buying now could buy it twice."""
        return bool(self._in_doubt)

    def settle(self, stored: Callable[[str], bool]) -> None:
        self._in_doubt = {name: machine for name, machine in self._in_doubt.items() if not stored(name)}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def apply(self, actions: Sequence[Write]) -> Outcome:
        now, outcome = self._clock(), Outcome()
        if self._in_doubt:
            # The same name is sent until it has an answer, and no other is sent meanwhile.
            outcome.undone = [each for each in actions if isinstance(each, CreateMachine)]
            others = (each for each in actions if not isinstance(each, CreateMachine))
            actions = [*map(CreateMachine, self._in_doubt.values()), *others]
        self._failing = {key: each for key, each in self._failing.items() if each[1] + _FORGET_SECONDS > now}
        due = []
        for action in sorted(actions, key=lambda each: not isinstance(each, CreateMachine)):
            if (failing := self._failing.get(_subject(action))) and failing[1] > now:
                outcome.undone.append(action)
                outcome.retry_at = min(outcome.retry_at, failing[1])
            else:
                due.append(action)
        ends = time.monotonic() + _TURN_SECONDS
        earlier = dict(self._failing)
        for action, result in zip(due, self._pool.map(lambda each: self._try(each, ends), due), strict=True):
            if result is True:
                self._succeeded(action, outcome)
            elif result is False:
                outcome.undone.append(action)
                outcome.retry_at = now
            else:
                self._failed(action, result, earlier.get(_subject(action), (0, now))[0], outcome)
        return outcome

    def _try(self, action: Write, ends: float) -> bool | KubeError:
        # A plan is stored whole, since only another solve could bring back the rest.
        if time.monotonic() > ends and not isinstance(action, CreateMachine):
            return False
        self._pace.wait()
        if not self._may_write():
            return False
        try:
            self._write(action)
        except KubeError as error:
            return error
        except Exception as error:
            log.exception("a write failed with an internal error", action=type(action).__name__)
            return KubeError(f"internal error: {error!r}")
        return True

    def _succeeded(self, action: Write, outcome: Outcome) -> None:
        outcome.done.append(action)
        self._failing.pop(_subject(action), None)
        self._metrics.applied(action)
        if isinstance(action, CreateMachine):
            self._in_doubt.pop(action.machine.name, None)
        elif isinstance(action, EvictPod | DeletePod):
            self._metrics.evictions.labels("evicted" if isinstance(action, EvictPod) else "forced").inc()

    def _failed(self, action: Write, error: KubeError, failures: int, outcome: Outcome) -> None:
        outcome.undone.append(action)
        protected = isinstance(action, EvictPod) and isinstance(error, TooManyRequests)
        longest = _LONGEST_EVICTION_WAIT if protected or isinstance(error, Conflict) else _LONGEST_WAIT
        again = self._clock() + min(longest, _FIRST_WAIT * 2 ** min(failures, 10))
        self._failing[_subject(action)] = failures + 1, again
        outcome.retry_at = min(outcome.retry_at, again)
        if isinstance(action, CreateMachine):
            # Being throttled says nothing of the earlier try.
            if not isinstance(error, Rejected):
                self._in_doubt[action.machine.name] = action.machine
            elif not isinstance(error, TooManyRequests):
                self._in_doubt.pop(action.machine.name, None)
        if protected:
            self._metrics.evictions.labels("refused").inc()
        elif isinstance(action, CreateMachine) or not isinstance(error, Conflict | NotFound):
            self._metrics.write_errors.labels(type(action).__name__).inc()
            outcome.errors.append((action, error))


def _subject(action: Write) -> tuple[str, str]:
    """What waits after a failure. Each solve names its Machines anew, so those wait by Provisioner."""
    match action:
        case CreateMachine(machine):
            name = machine.provisioner
        case UpdateMachine() | UpdateNode() | UpdateGroup() | UpdateQueue():
            name = action.before.uid
        case UpdateProvisioner(provisioner):
            name = provisioner.uid
        case RefreshPods(node):
            name = node
        case _:
            name = action.pod.uid
    return type(action).__name__, name


class _Pace:
    """Lets a second's worth of writes through at once, and the rest at a steady rate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = -inf

    def wait(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._next = max(self._next, now - 1) + 1 / _PER_SECOND
            delay = self._next - now
        if delay > 0:
            time.sleep(delay)
