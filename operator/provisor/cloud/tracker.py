"""Stand between the decisions and a provider: pace the calls, and keep the view that snapshots carry."""

import math
import threading
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from provisor.cloud.inbox import Inbox
from provisor.cloud.ledger import Ledger
from provisor.cloud.provider import Clock, CloudError, Provider
from provisor.model.actions import Action, Launch, Terminate
from provisor.model.backoff import Growth
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput
from provisor.model.instances import CloudView, Failure, FailureKind, LaunchRequest, LaunchResult, Notice
from provisor.model.machines import Machine
from provisor.model.provisioners import Provisioner
from provisor.model.values import FrozenMap

T = TypeVar("T")
Job = Callable[[], None]

FIRST_WAIT, LONGEST_WAIT = 1.0, 30.0
ANSWER_KEPT = 900.0  # after a launch was last asked for


@dataclass(slots=True)
class _Turn:
    """When a call is next made. It is never made twice at once."""

    name: str
    at: float = -math.inf
    failures: int = 0
    running: bool = False

    def take(self, now: float) -> bool:
        if self.running or self.at > now:
            return False
        self.running = True
        return True

    def rest(self, until: float) -> None:
        self.at, self.failures, self.running = until, 0, False

    def back_off(self, now: float) -> None:
        # The jitter comes from the name, so that throttled calls spread out and a replay is still exact.
        jitter = 1 - zlib.crc32(f"{self.name}{self.failures}".encode()) % 256 / 1024
        self.at = now + Growth(FIRST_WAIT, LONGEST_WAIT).after(self.failures + 1) * jitter
        self.failures, self.running = self.failures + 1, False


@dataclass(slots=True)
class _Sent:
    request: LaunchRequest
    turn: _Turn
    asked_at: float
    result: LaunchResult | None = None


@dataclass(slots=True)
class _Followed:
    provisioner: Provisioner
    turn: _Turn
    tried: bool = False


class Tracker:
    """Thread-safe, with no thread of its own. Only the jobs that `due` hands out block."""

    def __init__(
        self,
        provider: Provider,
        clock: Clock,
        *,
        on_change: Callable[[], None] | None = None,
        on_call: Callable[[str, tuple[Failure, ...]], None] | None = None,
        read_only: bool = False,
    ) -> None:
        self.provider = provider
        self._clock, self._on_change, self._on_call, self._read_only = clock, on_change, on_call, read_only
        self._lock = threading.RLock()
        self._ledger = Ledger()
        self._inbox = Inbox(self._ledger)
        self._launches: dict[str, _Sent] = {}
        self._wanted: list[_Sent] = []
        self._endings: dict[str, _Turn] = {}
        self._followed: dict[str, _Followed] = {}
        self._catalogs: FrozenMap[Catalog] = FrozenMap()
        self._acknowledging = _Turn("acknowledge")
        self._rounds = [(_Turn("list"), self._list)]
        if not read_only:
            self._rounds += [(_Turn("notices"), self._poll), (_Turn("tidy"), self._tidy)]
        self._view: CloudView | None = None
        self._changes, self._tried_listing = 0, False

    def view(self) -> CloudView:
        with self._lock:
            if self._view is None:
                self._view = CloudView(
                    FrozenMap(self._ledger.instances),
                    self._ledger.listed_at,
                    FrozenMap({key: sent.result for key, sent in self._launches.items() if sent.result}),
                    self._inbox.current(),
                    self.provider.pace.visibility,
                    self._ledger.listed_at is None and self._tried_listing,
                )
            return self._view

    def catalogs(self) -> FrozenMap[Catalog]:
        """The last good catalog of each Provisioner that is followed and has one."""
        return self._catalogs

    def loading(self) -> bool:
        with self._lock:
            return not all(followed.tried for followed in self._followed.values())

    def follow(self, provisioners: Iterable[Provisioner]) -> None:
        """Keep the catalogs of these Provisioners, and of no others, fresh."""
        with self._lock:
            before, self._followed = self._followed, {}
            for each in provisioners:
                old = before.get(each.name)
                same = old and _catalog_inputs(old.provisioner) == _catalog_inputs(each)
                self._followed[each.name] = old if old and same else _Followed(each, _Turn(each.name))
            kept = [name for name in self._catalogs if self._followed.get(name) is before[name]]
            if len(kept) < len(self._catalogs):
                self._catalogs = FrozenMap({name: self._catalogs[name] for name in kept})

    def submit(self, actions: Iterable[Action], machines: Iterable[Machine] = ()) -> None:
        """Take a decision's launches and terminations. Those that it does not repeat are not tried again."""
        if self._read_only:
            return
        with self._lock:
            now, before = self._clock(), self._endings
            self._wanted, self._endings = [], {key: turn for key, turn in before.items() if turn.running}
            for action in actions:
                if isinstance(action, Launch):
                    key = action.request.id
                    sent = self._launches.setdefault(key, _Sent(action.request, _Turn(key), now))
                    sent.asked_at = now
                    self._wanted.append(sent)
                elif isinstance(action, Terminate):
                    key = action.instance_id
                    self._endings[key] = before.get(key) or _Turn("terminate")
            self._inbox.decided(machines)

    def due(self) -> list[Job]:
        """The calls to make now. Run each once, on any thread; none raises."""
        with self._lock:
            now = self._clock()
            jobs: list[Job] = [partial(self._launch, sent) for sent in self._wanted if sent.turn.take(now)]
            if endings := {key: turn for key, turn in self._endings.items() if turn.take(now)}:
                jobs.append(partial(self._terminate, endings))
            jobs += [partial(self._fetch, each) for each in self._followed.values() if each.turn.take(now)]
            jobs += [partial(job, turn) for turn, job in self._rounds if turn.take(now)]
            if (notices := self._inbox.to_acknowledge()) and self._acknowledging.take(now):
                jobs.append(partial(self._acknowledge, notices))
            return jobs

    def run(self) -> bool:
        """Make the calls that are due, on this thread. Returns whether they changed anything."""
        before = self._changes
        while jobs := self.due():
            for job in jobs:
                job()
        return self._changes != before

    def wake_at(self) -> float:
        """When a call is next due, leaving out those that are under way."""
        with self._lock:
            turns = [
                *(sent.turn for sent in self._wanted),
                *self._endings.values(),
                *(followed.turn for followed in self._followed.values()),
                *(turn for turn, _ in self._rounds),
                *([self._acknowledging] if self._inbox.to_acknowledge() else []),
            ]
            return max(self._clock(), min((turn.at for turn in turns if not turn.running), default=math.inf))

    def _launch(self, sent: _Sent) -> None:
        answer = self._call("launch", partial(self.provider.launch, sent.request), lambda got: got.failures)
        if isinstance(answer, Failure):
            # Whatever was raised, instances may have started before it.
            answer = LaunchResult(failures=(Failure(FailureKind.UNKNOWN, answer.code, answer.message),))
        with self._lock:
            now = self._clock()
            changed = self._ledger.launched(answer.instances, now) or answer != sent.result
            sent.result, sent.asked_at = answer, now
            if answer.definite:
                sent.turn.rest(math.inf)
            else:
                sent.turn.back_off(now)
            self._view = None
        self._announce(changed)

    def _terminate(self, endings: dict[str, _Turn]) -> None:
        call = partial(self.provider.terminate, list(endings))
        answer = self._call("terminate", call, lambda failed: tuple(failed.values()))
        done = [] if isinstance(answer, Failure) else [key for key in endings if key not in answer]
        with self._lock:
            now = self._clock()
            changed = self._ledger.terminated(done, now, self.provider.pace.shutdown)
            for key, turn in endings.items():
                if key in self._ledger.instances and not self._ledger.is_live(key):
                    turn.rest(now + LONGEST_WAIT)
                else:
                    turn.back_off(now)
            self._view = None
        self._announce(changed)

    def _fetch(self, followed: _Followed) -> None:
        name = followed.provisioner.name
        answer = self._call("catalog", partial(self.provider.catalog, followed.provisioner))
        with self._lock:
            changed, followed.tried = not followed.tried, True
            self._again(followed.turn, answer, self.provider.pace.catalog)
            current = self._followed.get(name) is followed
            if current and isinstance(answer, Catalog) and self._catalogs.get(name) is not answer:
                self._catalogs, changed = FrozenMap(self._catalogs | {name: answer}), True
        self._announce(changed)

    def _list(self, turn: _Turn) -> None:
        began = self._clock()
        answer = self._call("list", self.provider.instances)
        with self._lock:
            pace = self.provider.pace
            self._again(turn, answer, pace.listing)
            changed, self._tried_listing = not self._tried_listing, True
            if not isinstance(answer, Failure):
                changed = self._ledger.listed(answer, began, pace.visibility, pace.shutdown)
                self._forget(began, pace.visibility)
            self._view = None
        self._announce(changed)

    def _forget(self, now: float, visibility: float) -> None:
        self._inbox.forget(visibility)
        wanted = {sent.request.id for sent in self._wanted}
        self._launches = {
            key: sent
            for key, sent in self._launches.items()
            if key in wanted or sent.turn.running or sent.asked_at + ANSWER_KEPT > now
        }

    def _poll(self, turn: _Turn) -> None:
        answer = self._call("notices", self.provider.notices)
        with self._lock:
            self._again(turn, answer, self.provider.pace.notices)
            if isinstance(answer, Failure) or not answer:
                return
            before = self._inbox.current()
            self._inbox.receive(answer, self._clock())
            if changed := self._inbox.current() != before:
                self._view = None
        self._announce(changed)

    def _acknowledge(self, notices: list[Notice]) -> None:
        answer = self._call("acknowledge", partial(self.provider.acknowledge, notices))
        with self._lock:
            self._again(self._acknowledging, answer, 0.0)
            if not isinstance(answer, Failure):
                self._inbox.acknowledged(notices)

    def _tidy(self, turn: _Turn) -> None:
        answer = self._call("tidy", self.provider.tidy)
        with self._lock:
            self._again(turn, answer, self.provider.pace.tidy)

    def _again(self, turn: _Turn, answer: object, every: float) -> None:
        if isinstance(answer, Failure):
            turn.back_off(self._clock())
        else:
            turn.rest(self._clock() + every)

    def _call(
        self, operation: str, call: Callable[[], T], failed: Callable[[T], tuple[Failure, ...]] = lambda _: ()
    ) -> T | Failure:
        answer: T | Failure
        try:
            answer = call()
        except CloudError as error:
            answer = error.failure
        except InvalidInput as error:
            answer = Failure(FailureKind.CONFIG, "InvalidInput", str(error))
        except Exception as error:  # A plug-in's bug must not leave the call taken for ever.
            answer = Failure(FailureKind.UNKNOWN, type(error).__name__, str(error))
        if self._on_call:
            self._on_call(operation, (answer,) if isinstance(answer, Failure) else failed(answer))
        return answer

    def _announce(self, changed: bool) -> None:
        if changed:
            self._changes += 1
            if self._on_change:
                self._on_change()


def _catalog_inputs(provisioner: Provisioner) -> object:
    return provisioner.template, provisioner.requirements
