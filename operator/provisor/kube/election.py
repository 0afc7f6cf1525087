"""Elect one leader among replicas, by compare-and-swap on a Lease.

Times written in the Lease are for people only. Each replica measures on its own monotonic clock
how long the record has stood unchanged, so clocks need not agree.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from provisor.kube import kinds
from provisor.kube.client import Body, Client
from provisor.kube.errors import AlreadyExists, Conflict, Invalid, KubeError

log = logging.getLogger(__name__)

# The rest of the duration is the margin in which the leader's last writes land.
_TRUSTED_SHARE = 2 / 3


class Elector:
    """Campaigns for a Lease on a thread of its own, and renews it while leading.

    A leader that cannot renew stops holding, but has `lost` only once it sees another holder: if
    nobody took over during an outage of the API server, it carries on.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        namespace: str,
        identity: str,
        *,
        duration: float = 15.0,
        retry: float = 2.0,
        annotations: Callable[[], dict[str, str]] = dict,
    ) -> None:
        self.identity = identity
        self.lost = threading.Event()
        self._client = client.within(duration / 3)
        self._name = name
        self._namespace = namespace
        self._duration = duration
        self._retry = retry
        self._annotations = annotations
        self._trusted_until = -math.inf
        self._seen: Body = {}
        self._seen_at = -math.inf
        self._elected = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="elect", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def holds(self) -> bool:
        """Whether it is safe to write now. This turns false well before another replica can take over."""
        return time.monotonic() < self._trusted_until and not self._stopped.is_set()

    def wait_elected(self, timeout: float | None = None) -> bool:
        return self._elected.wait(timeout)

    def stop(self) -> None:
        """Stop campaigning and free the Lease, so that a successor need not wait for it to expire."""
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        if not self._elected.is_set():
            return
        with suppress(KubeError):
            lease = self._client.get(kinds.LEASE, self._name, self._namespace)
            if lease["spec"].get("holderIdentity") == self.identity:
                self._client.replace(
                    kinds.LEASE, {**lease, "spec": {**lease["spec"], "holderIdentity": None}}
                )

    def _run(self) -> None:
        reported = None
        while not self._stopped.is_set() and not self.lost.is_set():
            try:
                self._campaign()
                reported = None
            except (Conflict, AlreadyExists, Invalid) as error:
                log.debug("another replica wrote the Lease first: %s", error)
            except KubeError as error:
                if str(error) != reported:
                    log.warning("leader election is held up: %s", error)
                reported = str(error)
            self._stopped.wait(self._retry)

    def _campaign(self) -> None:
        lease = self._client.find(kinds.LEASE, self._name, self._namespace)
        # A Lease that was deleted leaves the last record standing: its holder may still be writing.
        if lease is not None and lease.get("spec", {}) != self._seen:
            self._seen, self._seen_at = lease.get("spec", {}), time.monotonic()
        holder = self._seen.get("holderIdentity")
        if holder == self.identity:
            self._claim(lease)
        elif self._elected.is_set():
            self._trusted_until = -math.inf
            self.lost.set()
        elif not holder or time.monotonic() - self._seen_at > self._seen.get(
            "leaseDurationSeconds", self._duration
        ):
            self._claim(lease)

    def _claim(self, lease: Body | None) -> None:
        # Counted from before the write, as others may see it the moment it is sent.
        began = time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {**self._seen, "renewTime": now, "leaseDurationSeconds": math.ceil(self._duration)}
        if spec.get("holderIdentity") != self.identity:
            transitions = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions}
        # An update creates a missing Lease, and unlike a create, RBAC can confine it to one name.
        # It is refused as invalid if another replica was first.
        metadata: Body = lease["metadata"] if lease else {"name": self._name, "namespace": self._namespace}
        metadata["annotations"] = metadata.get("annotations", {}) | self._annotations()
        self._client.replace(kinds.LEASE, {"metadata": metadata, "spec": spec})
        self._seen = spec
        self._trusted_until = began + self._duration * _TRUSTED_SHARE
        self._elected.set()
