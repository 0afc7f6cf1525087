"""Make the calls to the cloud on threads of their own, so that a slow cloud never holds up a decision."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import structlog

from provisor.cloud import Provider
from provisor.cloud.monitor import Monitor
from provisor.controller.metrics import Metrics
from provisor.model.actions import Terminate
from provisor.model.instances import Failure, InstanceState
from provisor.model.provisioners import Provisioner
from provisor.model.snapshot import Decision, Snapshot

log = structlog.get_logger(__name__)

_THREADS = 12
_POLL_SECONDS = 0.2
_SAME_ERROR_SECONDS = 60.0


class CloudCalls:
    def __init__(
        self,
        provider: Provider,
        metrics: Metrics,
        *,
        may_write: Callable[[], bool],
        on_change: Callable[[], None],
        read_only: bool,
    ) -> None:
        self._metrics, self._may_write = metrics, may_write
        self.monitor = Monitor(provider, time.time, on_change, on_call=self._called, read_only=read_only)
        self._pool = ThreadPoolExecutor(_THREADS, "cloud")
        self._kick = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._dispatch, name="cloud", daemon=True)
        self._orphans: set[str] = set()
        self._logged: dict[tuple[str, str], float] = {}
        self.failing: dict[str, str] = {}  # by call: its error, until it next succeeds

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns once the calls under way are answered, so that a successor's listing shows them."""
        self._stopped.set()
        self._kick.set()
        self._thread.join()
        self._pool.shutdown(cancel_futures=True)

    def follow(self, provisioners: Iterable[Provisioner]) -> None:
        if self.monitor.follow(provisioners):
            self._kick.set()

    def submit(self, snapshot: Snapshot, decision: Decision) -> None:
        self.monitor.tracker.submit(decision.actions, snapshot.machines)
        self._kick.set()
        orphans = {
            each.instance_id for each in decision.actions if isinstance(each, Terminate) and each.orphan
        }
        for instance in filter(None, map(snapshot.cloud.instances.get, self._orphans - orphans)):
            if instance.state == InstanceState.TERMINATED:
                log.warning("terminated an instance that had no Machine", instance=instance.id)
                self._metrics.orphans_terminated.inc()
        self._orphans = orphans

    def _dispatch(self) -> None:
        while not self._stopped.is_set():
            self._kick.clear()
            for job in self.monitor.due():
                self._pool.submit(self._run, job)
            self._kick.wait(min(self.monitor.wake_at() - time.time(), threading.TIMEOUT_MAX))

    def _run(self, job: Callable[[], None]) -> None:
        while not self._may_write():
            if self._stopped.wait(_POLL_SECONDS):
                return
        job()
        self._kick.set()

    def _called(self, operation: str, failures: tuple[Failure, ...]) -> None:
        self._metrics.called(operation, failures)
        # A launch is made only now and then, and its failures are on the Machines and Provisioners.
        if failures and operation != "launch":
            self.failing[operation] = failures[0].message or failures[0].code
        else:
            self.failing.pop(operation, None)
        now = time.monotonic()
        for failure in failures:
            if now >= self._logged.get((operation, failure.code), now):
                self._logged[operation, failure.code] = now + _SAME_ERROR_SECONDS
                log.warning(
                    "a call to the cloud failed", call=operation, code=failure.code, error=failure.message
                )
