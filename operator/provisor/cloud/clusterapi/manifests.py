"""The objects of one machine, as a MachineSet would make them, but with no owner that replaces them."""

from copy import deepcopy

from provisor.cloud.clusterapi import kubeadm, names
from provisor.cloud.clusterapi.bodies import annotations_of, at, labels_of, name_of
from provisor.cloud.clusterapi.management import Template
from provisor.cloud.clusterapi.offers import Offer
from provisor.kube import Body, Kind
from provisor.model import keys
from provisor.model.instances import LaunchRequest
from provisor.model.values import digest


def launch_label(launch_id: str) -> str:
    return digest(launch_id, size=10)


def machine_name(cluster: str, launch: str, index: int) -> str:
    """It follows from the launch alone, so the API server refuses a second one. It may become a hostname."""
    return f"{cluster[:30].replace('.', '-').rstrip('-')}-{launch}-{index}"


def machine(name: str, offer: Offer, request: LaunchRequest, plan: str) -> Body:
    deployment = offer.deployment
    spec = deepcopy(deployment.body["spec"]["template"]["spec"])
    spec["clusterName"] = deployment.body["spec"]["clusterName"]
    spec["infrastructureRef"] = _reference(deployment.infrastructure, name)
    if deployment.bootstrap:
        spec["bootstrap"] = {"configRef": _reference(deployment.bootstrap, name)}
    metadata = _metadata(name, offer)
    metadata["labels"] |= {
        names.DEPLOYMENT: deployment.name,
        names.LAUNCH: launch_label(request.id),
        keys.PROVISIONER: request.provisioner,
    }
    metadata["annotations"] |= {
        names.LAUNCH_ID: request.id,
        names.ZONE: offer.offering.zone,
        names.CAPACITY_TYPE: offer.offering.capacity_type,
        names.IMAGE: offer.kind.image,
        names.UNFINISHED: plan,
    }
    return {"metadata": metadata, "spec": spec}


def parts(stored: Body, offer: Offer, request: LaunchRequest) -> list[tuple[Kind, Body]]:
    """A Machine's bootstrap configuration and, last since it costs money, its infrastructure."""
    deployment, made = offer.deployment, []
    if deployment.bootstrap:
        body = _copy(deployment.bootstrap, stored, offer)
        if kubeadm.is_used_by(deployment.body):
            body["spec"] = kubeadm.with_taints(body["spec"], request.taints)
        made.append((deployment.bootstrap.makes, body))
    return [*made, (deployment.infrastructure.makes, _copy(deployment.infrastructure, stored, offer))]


def _reference(template: Template, name: str) -> Body:
    return {"apiGroup": template.makes.group, "kind": template.makes.kind, "name": name}


def _metadata(name: str, offer: Offer) -> Body:
    body = offer.deployment.body
    template, selector = body["spec"]["template"], at(body, "spec.selector") or {}
    # With the labels that select the MachineDeployment's own Machines, ours would be counted or adopted.
    selecting = {*selector.get("matchLabels", ()), *(e["key"] for e in selector.get("matchExpressions", ()))}
    labels = {
        key: value
        for key, value in labels_of(template).items()
        if key == names.WATCH_FILTER
        or (key not in selecting and key.partition("/")[0] not in (names.GROUP, f"topology.{names.GROUP}"))
    }
    return {
        "name": name,
        "namespace": body["metadata"]["namespace"],
        "labels": labels | {names.CLUSTER_NAME: body["spec"]["clusterName"]},
        "annotations": dict(annotations_of(template)),
    }


def _copy(template: Template, owner: Body, offer: Offer) -> Body:
    content, metadata = at(template.body, "spec.template") or {}, _metadata(name_of(owner), offer)
    source = {
        names.CLONED_FROM_NAME: name_of(template.body),
        names.CLONED_FROM_KIND: f"{template.body['kind']}.{template.makes.group}",
    }
    metadata["labels"] = labels_of(content) | metadata["labels"]
    metadata["annotations"] = annotations_of(content) | metadata["annotations"] | source
    # Owned from the start, so that it goes with its Machine however early that is deleted.
    reference = {"apiVersion": names.MACHINE.api_version, "kind": names.MACHINE.kind, "controller": True}
    metadata["ownerReferences"] = [reference | {"name": name_of(owner), "uid": owner["metadata"]["uid"]}]
    return {"spec": {}, **content, "metadata": metadata}
