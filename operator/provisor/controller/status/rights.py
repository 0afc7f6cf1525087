"""Ask the API server whether the operator may do all that it needs to."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from provisor.analysis.health import Finding, Level
from provisor.controller.config import LEASE, SHADOW_LEASE
from provisor.controller.status.leader import Leader
from provisor.controller.watched import DISPENSABLE, OPTIONAL, REQUIRED
from provisor.kube import Client, Forbidden, Kind, kinds

_CHART = "app.kubernetes.io/name=provisor"
_WRITES = (
    (kinds.MACHINE, "", "get create patch delete"),
    (kinds.MACHINE, "status", "patch"),
    (kinds.PROVISIONER, "", "patch"),
    (kinds.PROVISIONER, "status", "patch"),
    (kinds.POD_GROUP, "", "patch"),
    (kinds.POD_GROUP, "status", "patch"),
    (kinds.QUEUE, "status", "patch"),
    (kinds.NODE, "", "get patch delete"),
    (kinds.EVENT, "", "create"),
    (kinds.POD, "", "get delete"),
    (kinds.POD, "eviction", "create"),
)


class Right(NamedTuple):
    verb: str
    kind: Kind
    subresource: str = ""
    namespace: str = ""
    name: str = ""


def needed(*, shadow: bool, steering: bool, namespace: str) -> Iterator[Right]:
    yield from (Right(verb, kind) for kind in (*REQUIRED, *OPTIONAL) for verb in ("list", "watch"))
    yield from (
        Right(verb, kinds.LEASE, "", namespace, SHADOW_LEASE if shadow else LEASE)
        for verb in ("get", "update")
    )
    if not shadow:
        yield from (Right(verb, kind, part) for kind, part, verbs in _WRITES for verb in verbs.split())
        yield from (Right("patch", kinds.POD, part) for part in ("", "status") if steering)


def finding(client: Client, leader: Leader) -> Finding:
    try:
        user, groups, namespace = _identity(client, leader)
        if not user:
            return Finding("rights", Level.UNKNOWN, "no operator was found whose rights could be checked")

        def is_missing(right: Right) -> bool:
            asked = right._asdict() | {"group": right.kind.group, "resource": right.kind.plural}
            del asked["kind"]
            review = {"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": asked}}
            return not client.create(kinds.SUBJECT_ACCESS_REVIEW, review)["status"]["allowed"]

        # Before its first start nothing says how it is run, so only what every mode needs is asked for.
        steering = leader.published.settings.steering
        rights = list(needed(shadow=leader.shadow, steering=steering, namespace=namespace))
        rights = rights if leader.lease else [each for each in rights if each.verb in ("list", "watch")]
        with ThreadPoolExecutor(8) as pool:
            refused = list(pool.map(is_missing, rights))
    except Forbidden as error:
        return Finding("rights", Level.UNKNOWN, f"you {error}", "run this as an administrator")
    missing = defaultdict(list)
    for right in (right for right, lacking in zip(rights, refused, strict=True) if lacking):
        missing["/".join(filter(None, (right.kind.name, right.subresource)))].append(right.verb)
    if not missing:
        return Finding("rights", Level.OK, f"{user} has every right that it needs")
    lacks = "; ".join(f"{' or '.join(verbs)} {resource}" for resource, verbs in missing.items())
    # Without those it goes on, and only leaves the pods that use them alone.
    level = Level.WARNING if missing.keys() <= {kind.name for kind in DISPENSABLE} else Level.FAULT
    return Finding(
        "rights", level, f"{user} may not {lacks}", "add that to its ClusterRole, as `helm upgrade` does"
    )


def _identity(client: Client, leader: Leader) -> tuple[str, list[str], str]:
    """Its user, groups and namespace: as it noted them, or else as the chart's Deployment implies."""
    if leader.lease and (vitals := leader.vitals) and vitals.user:
        return vitals.user, list(vitals.groups), leader.lease["metadata"]["namespace"]
    for each in client.list(kinds.DEPLOYMENT, labels=_CHART):
        if each["spec"]["template"]["metadata"]["labels"].get("app.kubernetes.io/component") != "operator":
            continue
        namespace, account = (
            each["metadata"]["namespace"],
            each["spec"]["template"]["spec"].get("serviceAccountName"),
        )
        groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
        return f"system:serviceaccount:{namespace}:{account or 'default'}", groups, namespace
    return "", [], ""
