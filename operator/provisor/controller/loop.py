"""The one loop that owns every purchase and removal: absorb, snapshot, decide, apply."""

import threading
import time
from collections.abc import Callable
from math import inf

import structlog

from provisor.cloud import Provider
from provisor.controller import cache as caches
from provisor.controller.applier import Applier, Outcome
from provisor.controller.calls import Cloud
from provisor.controller.changes import Effect, effect_of
from provisor.controller.config import Config
from provisor.controller.metrics import Metrics
from provisor.controller.reporter import Reporter
from provisor.controller.shadow import Shadow
from provisor.controller.watched import store_key
from provisor.controller.writer import Write, Writer
from provisor.kube import Client, kinds
from provisor.model import keys
from provisor.model.actions import CreateMachine, RefreshPods, UpdateGroup, UpdateMachine
from provisor.model.cluster import Node
from provisor.model.disruption import DisruptionMemo
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap
from provisor.policy import marks
from provisor.policy.decide import decide
from provisor.policy.window import Window

log = structlog.get_logger(__name__)

_WRITE_SECONDS = 10.0
_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 30.0
# A decision reads the whole cluster, so the pause after it grows with it: the busier, the more each takes in.
_REST_FACTOR, _LEAST_REST, _MOST_REST = 8.0, 0.05, 2.0
# Buying without one Provisioner's catalog buys the wrong thing, but a call that hangs must not stop all.
_LOADING_SECONDS = 20.0
_AFTER_ERROR_SECONDS = 5.0


class Loop:
    """Runs on a thread of its own while this replica leads."""

    def __init__(
        self,
        client: Client,
        provider: Provider,
        config: Config,
        metrics: Metrics,
        may_write: Callable[[], bool],
    ) -> None:
        self.snapshot: Snapshot | None = None  # the latest whose writes are all answered
        self.turned_at = time.monotonic()
        self._config, self._metrics = config, metrics
        self._woken, self._stopped, self._cloud_changed = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )
        self._may_write: Callable[[], bool] = lambda: may_write() and not self._stopped.is_set()
        self._cache = caches.Cache(self._woken.set)
        self._watchers = caches.watchers(client, self._cache)
        self.cloud = Cloud(
            provider,
            metrics,
            may_write=self._may_write,
            on_change=self._on_cloud_change,
            read_only=config.shadow,
        )
        hasty = client.within(_WRITE_SECONDS)
        self._applier = Applier(Writer(hasty, self._cache).write, self._may_write, metrics)
        self._reporter = Reporter(client, metrics, self._may_write, posts=not config.shadow)
        self._shadow = Shadow(metrics) if config.shadow else None
        self._window = Window(config.batch_idle, config.batch_max)
        self._memo = DisruptionMemo()
        self._refreshed: dict[str, Node] = {}
        self._decide_at = -inf
        self._loading_since = inf
        self._rest = _LEAST_REST
        self._patience = 0.0  # so that one pod with no place does not keep the solver busy on a busy cluster
        self._thread = threading.Thread(target=self._run, name="loop", daemon=True)
        metrics.read_from(
            synced=lambda: {each.kind.name: each.synced for each in self._watchers},
            data_ages=provider.data_ages,
        )

    def start(self) -> None:
        for watcher in self._watchers:
            watcher.start()
        self.cloud.start()
        self._reporter.start()
        self._thread.start()

    def stop(self) -> None:
        """Returns once no write is under way."""
        self._stopped.set()
        self._woken.set()
        self._thread.join()
        self._applier.close()
        self.cloud.stop()
        self._reporter.stop()
        for watcher in self._watchers:
            watcher.stop()

    def _on_cloud_change(self) -> None:
        self._cloud_changed.set()
        self._woken.set()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self.turned_at = time.monotonic()
            self._woken.clear()
            try:
                self._woken.wait(self._turn())
            except Exception:
                log.exception("a decision failed with an internal error; trying again")
                self._metrics.decision_errors.inc()
                # The next one does not solve, so that Machines still advance if the fault is the solver's.
                self._window.close_by(time.time() + 2 * _AFTER_ERROR_SECONDS)
                self._decide_at = -inf
                self._stopped.wait(_AFTER_ERROR_SECONDS)

    def _turn(self) -> float:
        """Decide if there is a cause, and return how long to wait for the next."""
        # Asked before absorbing: a watcher delivers its listing first, and only then counts as synced.
        trusted = all(each.synced for each in self._watchers) and self._may_write()
        now = time.time()
        self._absorb(now)
        if not trusted or self._is_loading(now):
            self._stopped.wait(_POLL_SECONDS)
            return 0.0
        due = self._decide_at if self._applier.in_doubt else min(self._decide_at, self._window.closes_at)
        if now < due:
            return min(due, self._reporter.catch_up(now)) - time.time()
        self._decide(now)
        self._stopped.wait(self._rest)
        return 0.0

    def _absorb(self, now: float) -> None:
        changes = self._cache.absorb()
        effect = max((effect_of(*change) for change in changes), default=Effect.NONE)
        if self._cloud_changed.is_set():
            self._cloud_changed.clear()
            effect = max(effect, Effect.ROOM)
        if effect == Effect.ARRIVAL:
            self._window.extend(now)
        elif effect == Effect.ROOM:
            self._window.open(now, self._patience)
        if effect != Effect.NONE:
            self._decide_at = -inf
        self._reporter.changed(changes, now)

    def _is_loading(self, now: float) -> bool:
        listed = self._cache.store.values(store_key(kinds.PROVISIONER))
        self.cloud.follow(sorted(listed, key=lambda each: each.name))
        self._loading_since = min(self._loading_since, now) if self.cloud.loading() else inf
        return self._loading_since <= now < self._loading_since + _LOADING_SECONDS

    def _decide(self, now: float) -> None:
        began, began_cpu = time.perf_counter(), time.thread_time()
        snapshot = self._take_snapshot(now)
        decision = self._shadow.decide(snapshot) if self._shadow else decide(snapshot)
        self._metrics.decided(snapshot, decision, time.perf_counter() - began)
        pause = _REST_FACTOR * (time.thread_time() - began_cpu)
        if decision.problem is None:
            self._rest = min(_MOST_REST, max(_LEAST_REST, pause))
        else:
            self._patience = pause
        self._memo = decision.memo
        self._decide_at = min(now + _HEARTBEAT_SECONDS, inf if decision.wake_at is None else decision.wake_at)
        if decision.solve_at is not None:
            self._window.close_by(decision.solve_at)
        self.cloud.submit(snapshot, decision)
        outcome = self._applier.apply([each for each in decision.actions if isinstance(each, Write)])
        self._follow_up(snapshot, outcome)
        self._reporter.decided(snapshot, decision, outcome)
        self.snapshot = snapshot

    def _take_snapshot(self, now: float) -> Snapshot:
        store = self._cache.store
        self._applier.settle(lambda name: store.get(store_key(kinds.MACHINE), "", name) is not None)
        for name in list(self._refreshed):
            entry = store.get(store_key(kinds.NODE), "", name)
            if not (entry and entry.value and marks.has_taint(entry.value, keys.DISRUPTED)):
                del self._refreshed[name]
        return store.snapshot(
            now=now,
            settings=self._config.settings,
            memo=self._memo,
            refreshed=FrozenMap(self._refreshed),
            window_closed=not self._applier.in_doubt and self._window.take(now),
            dry_run=self._config.shadow,
            **self.cloud.snapshot_fields(),
        )

    def _follow_up(self, snapshot: Snapshot, outcome: Outcome) -> None:
        self._decide_at = min(self._decide_at, outcome.retry_at)
        if read := {each.node for each in outcome.done if isinstance(each, RefreshPods)}:
            self._refreshed |= {node.name: node for node in snapshot.nodes if node.name in read}
            self._decide_at = -inf
        if snapshot.window_closed and any(map(_records_a_plan, outcome.undone)):
            self._window.close_by(max(outcome.retry_at, time.time() + self._config.batch_idle))


def _records_a_plan(action: Write) -> bool:
    """Whether only another solve would ask for this write again."""
    if isinstance(action, UpdateMachine):
        return action.before.pods != action.after.pods
    return isinstance(action, CreateMachine | UpdateGroup)
