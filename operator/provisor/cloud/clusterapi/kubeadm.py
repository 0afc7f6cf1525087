"""The one bootstrap provider whose settings we know: what its nodes register with."""

from copy import deepcopy

from provisor.cloud.clusterapi import names
from provisor.cloud.clusterapi.bodies import at
from provisor.kube import Body
from provisor.model.labels import Taint

_REGISTRATION = "spec.template.spec.joinConfiguration.nodeRegistration"


def is_used_by(deployment: Body) -> bool:
    ref = at(deployment, "spec.template.spec.bootstrap.configRef") or {}
    return (ref.get("apiGroup"), ref.get("kind")) == names.KUBEADM_TEMPLATE


def taints_of(template: Body) -> list[Body]:
    return at(template, f"{_REGISTRATION}.taints") or []


def node_labels_of(template: Body) -> str:
    """The kubelet's flag, as `a=b,c=d`. Flags are a list since v1beta2, and were a mapping before."""
    flags = at(template, f"{_REGISTRATION}.kubeletExtraArgs") or []
    pairs = flags.items() if isinstance(flags, dict) else ((e["name"], e.get("value", "")) for e in flags)
    return ",".join(value for name, value in pairs if name == "node-labels")


def with_taints(spec: Body, taints: tuple[Taint, ...]) -> Body:
    """A KubeadmConfig's spec, whose node also registers with these."""
    spec = deepcopy(spec)
    registration = spec.setdefault("joinConfiguration", {}).setdefault("nodeRegistration", {})
    merged = {(each["key"], each["effect"]): each for each in registration.get("taints") or ()}
    for each in taints:
        value = {"value": each.value} if each.value else {}
        merged[each.key, each.effect] = {"key": each.key, "effect": each.effect, **value}
    registration["taints"] = list(merged.values())
    return spec
