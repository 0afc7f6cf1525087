"""Cluster API's Machines as instances: which are ours, how far each has come, and removing one."""

from provisor.api.units import read_time
from provisor.cloud.clusterapi import holds, names
from provisor.cloud.clusterapi.bodies import (
    annotations_of,
    at,
    condition,
    is_deleted,
    labels_of,
    name_of,
    said_by,
)
from provisor.cloud.clusterapi.manifests import machine_name
from provisor.kube import Body, Client
from provisor.model import keys
from provisor.model.instances import Instance, InstanceState
from provisor.model.reasons import Reason

# The reasons of the condition `Deleting` that come after the drain and the hooks.
_ENDING = (
    "WaitingForInfrastructureDeletion",
    "WaitingForBootstrapDeletion",
    "DeletingNode",
    "DeletionCompleted",
)


def is_ours(machine: Body, cluster: str) -> bool:
    """Labels can be copied, so the name must fit them too. One that a controller has adopted is its."""
    launch, index = labels_of(machine).get(names.LAUNCH), name_of(machine).rpartition("-")[2]
    return (
        launch is not None
        and at(machine, "spec.clusterName") == cluster
        and index.isdecimal()
        and name_of(machine) == machine_name(cluster, launch, int(index))
        and not any(each.get("controller") for each in at(machine, "metadata.ownerReferences") or ())
    )


def is_finished(machine: Body) -> bool:
    """Whether its other objects have been made. A provider id proves it where the note was not removed."""
    return names.UNFINISHED not in annotations_of(machine) or bool(at(machine, "spec.providerID"))


def instance_of(machine: Body, cluster: Body | None = None) -> Instance:
    labels, notes, ending = labels_of(machine), annotations_of(machine), _is_ending(machine)
    pause = holds.pause_of(machine, cluster)
    joined = ending or at(machine, "status.nodeRef.name")
    return Instance(
        id=name_of(machine),
        launch_id=notes.get(names.LAUNCH_ID, ""),
        provisioner=labels.get(keys.PROVISIONER, ""),
        instance_type=labels.get(names.DEPLOYMENT, ""),
        zone=notes.get(names.ZONE, ""),
        capacity_type=notes.get(names.CAPACITY_TYPE, keys.ON_DEMAND),
        provider_id=at(machine, "spec.providerID") or "",
        launched_at=read_time(machine["metadata"]["creationTimestamp"]),
        state=InstanceState.TERMINATED if ending else InstanceState.RUNNING,
        image=notes.get(names.IMAGE, ""),
        shutting_down=ending,
        state_reason="its Machine of Cluster API was deleted" if ending else "",
        waits_for=None if joined else pause or _waits_for(machine),
        paused=not joined and pause is not None,
    )


def mark_finished(client: Client, machine: Body) -> Body:
    done = {"metadata": {"annotations": {names.UNFINISHED: None}}}
    return client.patch(names.MACHINE, name_of(machine), done, machine["metadata"]["namespace"])


def remove(client: Client, machine: Body) -> None:
    """provisor has drained the node, or has cause not to wait, so Cluster API must not drain it again."""
    name, namespace, uid = (machine["metadata"][key] for key in ("name", "namespace", "uid"))
    if names.SKIP_DRAIN not in annotations_of(machine) or names.SKIP_VOLUME_WAIT not in annotations_of(
        machine
    ):
        skips = {names.SKIP_DRAIN: "true", names.SKIP_VOLUME_WAIT: "true"}
        client.patch(names.MACHINE, name, {"metadata": {"uid": uid, "annotations": skips}}, namespace)
    if not is_deleted(machine):
        client.delete(names.MACHINE, name, namespace, uid=uid)


def _is_ending(machine: Body) -> bool:
    """One that somebody else has deleted runs on while Cluster API drains it, which budgets may prolong."""
    return is_deleted(machine) and (
        names.SKIP_DRAIN in annotations_of(machine)
        or not at(machine, "spec.providerID")
        or condition(machine, "Deleting").get("reason") in _ENDING
    )


def _waits_for(machine: Body) -> Reason:
    title = f"Cluster API's Machine {name_of(machine)}"
    if provider_id := at(machine, "spec.providerID"):
        return Reason("WaitingForNode", f"{title} is provisioned, and no Node has joined as {provider_id}")
    if not at(machine, "status.conditions"):
        return Reason(
            "WaitingForClusterAPI", f"{title} has no conditions yet; Cluster API's manager may be down"
        )
    if at(machine, "spec.bootstrap.dataSecretName"):
        code, lack, found = (
            "WaitingForInfrastructure",
            "infrastructure",
            condition(machine, "InfrastructureReady"),
        )
    else:
        code, lack, found = (
            "WaitingForBootstrap",
            "bootstrap data",
            condition(machine, "BootstrapConfigReady"),
        )
    cause = said_by(found) if found.get("status") != "True" else ""
    return Reason(code, f"{title} has no {lack} yet" + (f": {cause}" if cause else ""))
