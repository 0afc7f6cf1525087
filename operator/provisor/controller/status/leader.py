"""Whether an operator leads, and what it says of itself."""

import time
from dataclasses import dataclass

from provisor.analysis.health import Finding, Level, age, or_else
from provisor.api.units import read_time
from provisor.controller.config import LEASE, SHADOW_LEASE
from provisor.controller.lease_settings import Published, find_lease, from_annotations
from provisor.controller.vitals import Vitals, read_vitals
from provisor.kube import Body, Client, kinds

_RENEWAL_SECONDS = 7.0  # A leader renews every two.
_STARTING_SECONDS, _STALLED_SECONDS, _STALE_SECONDS = 60.0, 300.0, 2 * 86400.0
_START = (
    "see its pods and their logs: kubectl get pods -A -l app.kubernetes.io/name=provisor. "
    "Meanwhile `provisor release` frees what is held"
)


@dataclass(frozen=True)
class Leader:
    lease: Body | None = None  # with no live holder, the last that there was
    live: bool = False

    @property
    def shadow(self) -> bool:
        return self.lease is not None and self.lease["metadata"]["name"] == SHADOW_LEASE

    @property
    def published(self) -> Published:
        return from_annotations(self._annotations) or Published()

    @property
    def vitals(self) -> Vitals | None:
        return read_vitals(self._annotations)

    @property
    def _annotations(self) -> dict[str, str]:
        return dict(self.lease["metadata"].get("annotations", {})) if self.lease else {}


def find_leader(client: Client) -> Leader:
    """Only a renewal proves a holder alive: the times in a Lease are by another machine's clock."""
    leases = [lease for name in (LEASE, SHADOW_LEASE) if (lease := find_lease(client, name))]
    for lease in (each for each in leases if each["spec"].get("holderIdentity")):
        deadline, meta = time.monotonic() + _RENEWAL_SECONDS, lease["metadata"]
        while time.monotonic() < deadline:
            time.sleep(0.25)
            latest = client.find(kinds.LEASE, meta["name"], meta["namespace"]) or lease
            if latest["spec"].get("renewTime") != lease["spec"].get("renewTime"):
                return Leader(latest, live=True)
        if meta["name"] == LEASE:
            break  # A shadow does not stand in for an operator that has died.
    return Leader(next(iter(leases), None))


def findings(leader: Leader, now: float) -> list[Finding]:
    if leader.lease is None:
        fix = f"install the chart, or start `provisor run`. If it is installed, {_START}"
        return [Finding("leader", Level.FAULT, "there is no leader: no operator has taken the Lease", fix)]
    meta, spec = leader.lease["metadata"], leader.lease["spec"]
    lease = f"Lease {meta['namespace']}/{meta['name']}"
    if not leader.live:
        since = f" for {age(now - read_time(spec['renewTime']))}" if spec.get("renewTime") else ""
        message = f"there is no leader: the {lease} has not been renewed{since}, so nothing is bought"
        return [Finding("leader", Level.FAULT, message, _START)]
    mode = "in shadow mode" if leader.shadow else f"with the provider {leader.published.provider}"
    leads = Finding("leader", Level.OK, f"{spec['holderIdentity']} holds the {lease}, {mode}")
    if (vitals := leader.vitals) is None:
        return [
            leads,
            Finding("caches", Level.UNKNOWN, "this operator does not report on itself", "upgrade it"),
        ]
    return [leads, *_caches(vitals), *_cloud(vitals), _prices(vitals)]


def _caches(vitals: Vitals) -> list[Finding]:
    fix = (
        "nothing is decided until it can; it is usually a missing right or CRD, which `helm upgrade` restores"
    )
    if failing := [(kind, error) for kind, error in vitals.unsynced if error]:
        return or_else(
            [Finding("caches", Level.FAULT, f"it cannot follow {k}: {e}", fix) for k, e in failing], "", ""
        )
    silent = vitals.leading_for if vitals.decided_ago is None else vitals.decided_ago
    if silent > _STALLED_SECONDS:
        fix = "read the leader's log, then delete its pod so that another replica takes over"
        return [Finding("caches", Level.FAULT, f"it has decided nothing for {age(silent)}", fix)]
    if vitals.unsynced or vitals.decided_ago is None:
        level = Level.OK if silent < _STARTING_SECONDS else Level.WARNING
        return [Finding("caches", level, "it is still reading the cluster")]
    return [Finding("caches", Level.OK, f"all kinds are followed; it last decided {age(silent)} ago")]


def _cloud(vitals: Vitals) -> list[Finding]:
    fix = "check the operator's cloud credentials and network; for EC2, compare with `provisor iam-policy`"
    failing = [
        Finding("cloud", Level.FAULT, f"its {call} call fails: {error}", fix)
        for call, error in vitals.cloud_errors
    ]
    return or_else(failing, "cloud", "no call to the cloud is failing")


def _prices(vitals: Vitals) -> Finding:
    if not vitals.data_ages:
        return Finding("prices", Level.OK, "the provider gives no age for them")
    source, seconds = max(vitals.data_ages, key=lambda each: each[1])
    message = f"the oldest data behind them, {source}, was read {age(seconds)} ago"
    if seconds > _STALE_SECONDS:
        return Finding("prices", Level.WARNING, message, "the leader's log names the call that fails")
    return Finding("prices", Level.OK, message)
