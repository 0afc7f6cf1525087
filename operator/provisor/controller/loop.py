"""The one loop that owns every purchase and removal: it feeds the reconciler, and sends its writes."""

import threading
import time
from collections.abc import Callable

import structlog

from provisor.api.entries import Entry
from provisor.cloud import Provider
from provisor.controller import cache as caches
from provisor.controller.applier import Applier
from provisor.controller.cloud_calls import CloudCalls
from provisor.controller.config import Config
from provisor.controller.metrics import Metrics
from provisor.controller.reporter import Reporter
from provisor.controller.shadow import Shadow
from provisor.controller.vitals import Vitals, shortened
from provisor.controller.watched import store_key
from provisor.controller.writer import Writer
from provisor.kube import Client, kinds
from provisor.model.snapshot import Snapshot
from provisor.model.triggers import Trigger, trigger_of
from provisor.policy.decide import decide
from provisor.policy.reconciler import HEARTBEAT_SECONDS, Reconciler

log = structlog.get_logger(__name__)

_WRITE_SECONDS = 10.0
_POLL_SECONDS = 0.1
# A decision reads the whole cluster, so the pause after it grows with it: the busier, the more each takes in.
_REST_FACTOR, _LEAST_REST, _MOST_REST = 16.0, 0.05, 2.0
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
        self.turned_at = self._began = time.monotonic()
        self._data_ages = provider.data_ages
        # Called when a Provisioner's readiness may have changed, and after each decision.
        self.on_readiness: Callable[[], None] = lambda: None
        self.on_decision: Callable[[], None] = lambda: None
        self._config, self._metrics = config, metrics
        self._woken, self._stopped, self._cloud_changed = (
            threading.Event(),
            threading.Event(),
            threading.Event(),
        )
        self._may_write: Callable[[], bool] = lambda: may_write() and not self._stopped.is_set()
        self._cache = caches.Cache(self._woken.set)
        self._watchers = caches.watchers(client, self._cache)
        self.cloud = CloudCalls(
            provider,
            metrics,
            may_write=self._may_write,
            on_change=self._on_cloud_change,
            read_only=config.shadow,
        )
        hasty = client.within(_WRITE_SECONDS)
        self._applier = Applier(Writer(hasty, self._cache).write, self._may_write)
        self._reporter = Reporter(client, metrics, self._may_write, posts=not config.shadow)
        decider = Shadow(metrics).decide if config.shadow else decide
        self._reconciler = Reconciler(config.batch_idle, config.batch_max, decider)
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

    def wake(self) -> None:
        """Have the loop take in what its watches have delivered, and decide if that calls for it."""
        self._woken.set()

    def vitals(self) -> Vitals:
        """Any thread may ask."""
        snapshot = self.snapshot
        return Vitals(
            leading_for=round(time.monotonic() - self._began),
            decided_ago=round(time.time() - snapshot.now) if snapshot else None,
            unsynced=shortened(
                {each.kind.name: each.error or "" for each in self._watchers if not each.synced}
            ),
            cloud_errors=shortened(self.cloud.failing.copy()),
            data_ages=tuple((source, round(age)) for source, age in sorted(self._data_ages().items())),
            currency=next((each.currency for each in self.cloud.monitor.tracker.catalogs().values()), "USD"),
        )

    def _on_cloud_change(self) -> None:
        self._cloud_changed.set()
        self._woken.set()
        self.on_readiness()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self.turned_at = time.monotonic()
            self._woken.clear()
            try:
                self._woken.wait(self._turn())
            except Exception:
                log.exception("a decision failed with an internal error; trying again")
                self._metrics.decision_errors.inc()
                # One decision without a solve comes first, so Machines advance if only the solve fails.
                retry_at = time.time() + _AFTER_ERROR_SECONDS
                self._reconciler.failed(retry_at, solve_at=retry_at + _AFTER_ERROR_SECONDS)
                self._stopped.wait(_AFTER_ERROR_SECONDS)

    def _turn(self) -> float:
        """Decide if there is a cause, and return how long to wait for the next."""
        # Asked before absorbing: a watcher delivers its listing first, and only then counts as synced.
        trusted = all(each.synced for each in self._watchers) and self._may_write()
        now = time.time()
        self._absorb(now)
        if not trusted:
            self._stopped.wait(_POLL_SECONDS)
            return 0.0
        self.cloud.follow(self._cache.store.values(store_key(kinds.PROVISIONER)))
        self._reconciler.cloud_is_loading(self.cloud.monitor.loading(), now)
        if now < (due := self._reconciler.due_at):
            return min(due, self._reporter.catch_up(now), now + HEARTBEAT_SECONDS) - time.time()
        self._decide(now)
        self._stopped.wait(self._rest)
        return 0.0

    def _absorb(self, now: float) -> None:
        changes = self._cache.absorb()
        triggers = (trigger_of(_content(before), _content(after)) for before, after in changes)
        trigger = max(triggers, default=Trigger.NONE)
        if self._cloud_changed.is_set():
            self._cloud_changed.clear()
            trigger = max(trigger, Trigger.ROOM)
        self._reconciler.observe(trigger, now, self._patience)
        self._reporter.changed(changes, now)

    def _decide(self, now: float) -> None:
        began, began_cpu = time.perf_counter(), time.thread_time()
        observed = self._cache.store.snapshot(
            now=now,
            settings=self._config.settings,
            dry_run=self._config.shadow,
            **self.cloud.monitor.snapshot_fields(),
        )
        step = self._reconciler.step(observed)
        self._reconciler.wake_by(now + HEARTBEAT_SECONDS)
        self._metrics.decided(step.snapshot, step.decision, time.perf_counter() - began)
        pause = _REST_FACTOR * (time.thread_time() - began_cpu)
        if step.decision.problem is None:
            self._rest = min(_MOST_REST, max(_LEAST_REST, pause))
        else:
            self._patience = pause
        self.cloud.submit(step.snapshot, step.decision)
        answers = self._applier.apply(step.writes)
        self._reporter.decided(step, answers, self._reconciler.applied(step, answers, time.time()))
        self.snapshot = step.snapshot
        self.on_decision()


def _content(entry: Entry | None) -> object:
    """What a decision would read of an object: its value, or else why it has none."""
    if entry is None:
        return None
    return str(entry.error) if entry.value is None else entry.value
