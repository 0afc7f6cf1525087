"""All the checks of `status`, on a cluster that is read once or followed."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import Raw

from provisor.analysis import health
from provisor.analysis.health import Finding, Level, or_else
from provisor.api.store import Store
from provisor.controller import cache as caches
from provisor.controller.status import gate, leader, rights
from provisor.controller.status.leader import Leader
from provisor.controller.watched import store_key
from provisor.kube import Body, Client, Forbidden, Kind, NotFound, Watcher, kinds
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot

_KINDS = (kinds.POD, kinds.NODE, kinds.MACHINE, kinds.PROVISIONER, kinds.POD_DISRUPTION_BUDGET)
_ADMIN = "run this as an administrator"


@dataclass(frozen=True)
class Install:
    """What takes a few seconds to find out, and changes slowly."""

    findings: list[Finding]
    settings: Settings
    currency: str

    def snapshot(self, store: Store) -> Snapshot:
        return store.snapshot(now=time.time(), settings=self.settings, dry_run=True)

    def with_cluster(self, snapshot: Snapshot) -> list[Finding]:
        return [*self.findings, *health.findings(snapshot, self.currency)]


def check_install(client: Client) -> Install:
    try:
        found = leader.find_leader(client)
        findings = leader.findings(found, time.time())
    except Forbidden as error:
        found, findings = Leader(), [Finding("leader", Level.UNKNOWN, f"you {error}", _ADMIN)]
    settings, vitals = found.published.settings, found.vitals
    gates = settings.steering and not (found.shadow or settings.observe_volcano)
    findings += [
        rights.finding(client, found),
        gate.finding(client, wanted=gates),
        *_provisioners(client, found),
    ]
    return Install(findings, settings, vitals.currency if vitals else "USD")


def _provisioners(client: Client, found: Leader) -> list[Finding]:
    check = "provisioners"
    try:
        bodies = client.list(kinds.PROVISIONER)
    except NotFound:
        fix = "install the chart, or run: kubectl apply --server-side -f crds/"
        return [Finding(check, Level.FAULT, "the cluster does not have provisor's CRDs", fix)]
    except Forbidden as error:
        return [Finding(check, Level.UNKNOWN, f"you {error}", _ADMIN)]
    if not bodies:
        return [Finding(check, Level.WARNING, "there is no Provisioner, so nothing is bought", "apply one")]
    if found.shadow:
        return [
            Finding(
                check,
                Level.UNKNOWN,
                "a shadow writes no status on Provisioners",
                "its log has their problems",
            )
        ]
    names = ", ".join(sorted(each["metadata"]["name"] for each in bodies)[:8]) + " and more" * (
        len(bodies) > 8
    )
    return or_else([each for each in map(_readiness, bodies) if each], check, f"all are Ready: {names}")


def _readiness(body: Body) -> Finding | None:
    name, conditions = body["metadata"]["name"], body.get("status", {}).get("conditions", ())
    ready = next((each for each in conditions if each["type"] == "Ready"), {"status": "Unknown"})
    if ready["status"] == "False":
        message = f"Provisioner {name} is not Ready ({ready.get('reason')}): {ready.get('message')}"
        return Finding(
            "provisioners", Level.FAULT, message, f"run: kubectl edit provisioners.provisor.dev {name}"
        )
    if ready["status"] != "True":
        return Finding(
            "provisioners", Level.WARNING, f"Provisioner {name} has not been checked yet", "it needs a leader"
        )
    return None


def read_once(client: Client) -> tuple[Store, list[Finding]]:
    """The objects that the checks read, and a finding for each kind that may not be listed."""
    store, refused = Store(), []

    def read(kind: Kind) -> list[Raw]:
        try:
            return client.list_raw(kind).items
        except Forbidden as error:
            refused.append(Finding("objects", Level.UNKNOWN, f"you {error}", _ADMIN))
        except NotFound:
            pass
        return []

    with ThreadPoolExecutor(4) as pool:
        for key, items in zip(map(store_key, _KINDS), pool.map(read, _KINDS), strict=True):
            store.replace(key, [store.read(key, item) for item in items])
    return store, refused


@contextmanager
def following(client: Client) -> Iterator[caches.Cache]:
    """A cache of the same objects, once it is filled."""
    cache = caches.Cache(lambda: None)
    watchers: list[Watcher] = [each for each in caches.watchers(client, cache) if each.kind in _KINDS]
    try:
        for watcher in watchers:
            watcher.start()
        for watcher in watchers:
            while not (watcher.wait_synced(0.1) or watcher.error):
                pass
        yield cache
    finally:
        for watcher in watchers:
            watcher.stop()
