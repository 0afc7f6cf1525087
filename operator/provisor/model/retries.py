"""When a write that failed is sent again, and which Machines may exist though no snapshot shows them."""

from collections.abc import Iterable
from math import inf

from provisor.model.actions import CreateMachine, UpdateGroup, Write
from provisor.model.backoff import Growth
from provisor.model.cluster import Ref
from provisor.model.machines import Machine
from provisor.model.snapshot import Snapshot
from provisor.model.writes import Answer, Result, target_of

_AFTER_ERROR, _AFTER_CONFLICT = Growth(0.25, 30.0), Growth(0.25, 5.0)
_FORGET_SECONDS = 120.0

_Key = tuple[type, Ref]


def _key(write: Write) -> _Key:
    return type(write), target_of(write)


class Retries:
    def __init__(self) -> None:
        self._failing: dict[_Key, tuple[int, float]] = {}  # failures so far, and the next try
        self._in_doubt: dict[str, Machine] = {}

    @property
    def in_doubt(self) -> bool:
        """Whether a Machine may exist that no snapshot shows. Buying now could buy it twice."""
        return bool(self._in_doubt)

    def settle(self, snapshot: Snapshot) -> None:
        """Stop doubting the Machines that the snapshot shows."""
        if self._in_doubt:
            stored = {machine.name for machine in snapshot.machines}
            stored |= {each.ref.name for each in snapshot.unreadable if each.ref.kind == "Machine"}
            self._in_doubt = {name: each for name, each in self._in_doubt.items() if name not in stored}

    def sort_out(self, writes: list[Write], now: float) -> tuple[list[Write], list[Write]]:
        """The writes to send now, creations first, and those that must wait."""
        creates: list[Write] = [write for write in writes if isinstance(write, CreateMachine)]
        others = [write for write in writes if not isinstance(write, CreateMachine)]
        due: list[Write] = []
        deferred: list[Write] = []
        if self._in_doubt:
            # The same name is sent until it has an answer, and no other is sent meanwhile.
            deferred, creates = creates, [CreateMachine(machine) for machine in self._in_doubt.values()]
        self._failing = {key: each for key, each in self._failing.items() if each[1] + _FORGET_SECONDS > now}
        for write in (*creates, *others):
            (deferred if self._failing and self._next_try(write) > now else due).append(write)
        # A gang's status would tell of Machines that were not even asked for, and swing back at once.
        unsent = {write.machine.group for write in deferred if isinstance(write, CreateMachine)}
        return [w for w in due if not (isinstance(w, UpdateGroup) and w.before.key in unsent)], deferred

    def record(self, answers: Iterable[Answer], now: float) -> None:
        """Note the answers to one decision's writes. Several failures on one object count once."""
        earlier = dict(self._failing)
        for answer in answers:
            write, result = answer.write, answer.result
            if result is Result.DONE and self._failing:
                self._failing.pop(_key(write), None)
            elif result not in (Result.DONE, Result.UNSENT):
                failures = earlier.get(_key(write), (0, now))[0]
                wait = (_AFTER_ERROR if answer.is_error else _AFTER_CONFLICT).after(failures + 1)
                self._failing[_key(write)] = failures + 1, now + wait
            # Being throttled says nothing of an earlier try.
            if isinstance(write, CreateMachine) and result not in (Result.THROTTLED, Result.UNSENT):
                self._in_doubt.pop(write.machine.name, None)
                if result is Result.UNKNOWN:
                    self._in_doubt[write.machine.name] = write.machine

    def retry_at(self, undone: Iterable[Write], now: float) -> float:
        """When the first of these writes may be sent again."""
        return max(now, min(map(self._next_try, undone), default=inf))

    def _next_try(self, write: Write) -> float:
        return self._failing.get(_key(write), (0, -inf))[1]
