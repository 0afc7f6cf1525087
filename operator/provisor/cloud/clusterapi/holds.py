"""Why no Machine may be made for now, though nothing is out of stock.

Cluster API runs its preflight checks only for a MachineSet. Our Machines have none, so they are run here.
"""

import re
from collections.abc import Iterator

from provisor.cloud.clusterapi import kubeadm, names
from provisor.cloud.clusterapi.bodies import annotations_of, at, condition, is_deleted, said_by, title_of
from provisor.kube import Body
from provisor.model.reasons import Reason

CLUSTER_PAUSED, CLUSTER_DELETED, MACHINE_PAUSED = "ClusterPaused", "ClusterDeleted", "MachinePaused"
DEPLOYMENT_PAUSED, PREFLIGHT_FAILED = "MachineDeploymentPaused", "PreflightCheckFailed"

_MOST_KUBELET_SKEW = 3
_VERSION = re.compile(r"v?([0-9]+)\.([0-9]+)(?:\.([0-9]+))?")


def is_paused(body: Body) -> bool:
    return bool(at(body, "spec.paused")) or names.PAUSED in annotations_of(body)


def on_cluster(cluster: Body) -> Reason | None:
    if is_deleted(cluster):
        return Reason(CLUSTER_DELETED, f"{title_of(cluster)} is being deleted")
    return _pause(CLUSTER_PAUSED, cluster)


def pause_of(machine: Body, cluster: Body | None) -> Reason | None:
    """Why Cluster API leaves a Machine as it is."""
    return (_pause(CLUSTER_PAUSED, cluster) if cluster else None) or _pause(MACHINE_PAUSED, machine)


def on_deployment(deployment: Body, cluster: Body, control_plane: Body | None) -> Reason | None:
    if hold := on_cluster(cluster) or _pause(DEPLOYMENT_PAUSED, deployment):
        return hold
    title = title_of(deployment)
    if names.PAUSED in annotations_of(at(deployment, "spec.template")):
        # Its Machines would never start, nor could they be removed, and no timeout would count against it.
        return Reason(
            DEPLOYMENT_PAUSED, f"{title} is paused by the annotation {names.PAUSED} in spec.template"
        )
    skipped = {each.strip() for each in annotations_of(deployment).get(names.SKIP_PREFLIGHT, "").split(",")}
    for check, cause in _failed_checks(deployment, cluster, control_plane):
        if not skipped & {check, "All"}:
            return Reason(PREFLIGHT_FAILED, f"{title} fails the preflight check {check}: {cause}")
    # Its own MachineSets may be held by a check that is newer than these.
    if "preflight check" in (scaling := condition(deployment, "ScalingUp")).get("message", ""):
        return Reason(PREFLIGHT_FAILED, f"{title} fails a preflight check: {said_by(scaling)}")
    return None


def _pause(code: str, body: Body) -> Reason | None:
    if not is_paused(body):
        return None
    cause = "spec.paused" if at(body, "spec.paused") else f"the annotation {names.PAUSED}"
    return Reason(code, f"{title_of(body)} is paused by {cause}")


def _failed_checks(deployment: Body, cluster: Body, control_plane: Body | None) -> Iterator[tuple[str, str]]:
    wanted = at(control_plane, "spec.version")
    if control_plane is None or not (plane := _numbers(wanted)):
        return
    title, running = title_of(control_plane), at(control_plane, "status.version")
    planned = at(cluster, "spec.topology.version")
    if planned and wanted not in (planned, annotations_of(cluster).get(names.UPGRADE_STEP)):
        yield "ControlPlaneIsStable", f"{title} is about to be upgraded to {planned}"
    elif not running:
        yield "ControlPlaneIsStable", f"{title} is still being provisioned"
    elif running.lstrip("v") != wanted.lstrip("v") and _is_upgrade(running, wanted):
        yield "ControlPlaneIsStable", f"{title} is being upgraded from {running} to {wanted}"
    version = at(deployment, "spec.template.spec.version")
    if not (own := _numbers(version)):
        return
    skew = f"it is at {version} and {title} at {wanted}"
    if not 0 <= plane[1] - own[1] <= _MOST_KUBELET_SKEW:
        yield (
            "KubernetesVersionSkew",
            f"{skew}; a kubelet may be up to {_MOST_KUBELET_SKEW} minor versions older",
        )
    if plane[1] != own[1] and kubeadm.is_used_by(deployment):
        yield "KubeadmVersionSkew", f"{skew}; kubeadm joins only the same minor version"
    if planned and version != wanted:
        yield "ControlPlaneVersionSkew", f"{skew}; the Cluster's topology has yet to upgrade it"


def _is_upgrade(running: str, wanted: str) -> bool:
    """A managed control plane may report more than was asked for, as v1.34.2-eks-1 for v1.34."""
    if _numbers(running) != _numbers(wanted):
        return _numbers(running) < _numbers(wanted)
    builds = [each.partition("+")[2] for each in (running, wanted)]
    return bool(builds[1]) and builds[0] != builds[1]


def _numbers(version: object) -> tuple[int, ...]:
    found = _VERSION.match(version) if isinstance(version, str) else None
    return tuple(int(each or 0) for each in found.groups()) if found else ()
