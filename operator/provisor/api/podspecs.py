"""The part of a pod's spec that decides where it can run. Equal specs are read once, and shared."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import field

from provisor.api.pod_resources import Container, Needs, pod_requests
from provisor.api.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    each_of,
    read_node_term,
    read_node_terms,
    read_selector,
)
from provisor.api.units import Quantity, amount, quoted
from provisor.api.wire import Int32, Wire, one_of, shared_labels
from provisor.model import keys, labels
from provisor.model.devices import UNCOUNTED
from provisor.model.errors import InvalidInput
from provisor.model.labels import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Labels
from provisor.model.pods import HostPort, NodePreference, PodSpec, PodTerm, Spread
from provisor.model.resources import MEMORY
from provisor.model.values import EMPTY, FrozenMap

EFFECTS = (NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POLICIES = ("", "Honor", "Ignore")


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _Spread(Wire):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = ""
    node_taints_policy: str = ""
    match_label_keys: tuple[str, ...] = ()


class _Term(Wire):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _WeightedTerm(Wire):
    pod_affinity_term: _Term
    weight: Int32 = 1


class _PodAffinity(Wire):
    required: tuple[_Term, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[_WeightedTerm, ...] = field(default=(), name=_PREFERRED)


class _Preference(Wire):
    preference: NodeSelectorTerm | None = None
    weight: Int32 = 1


class _NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[_Preference, ...] = field(default=(), name=_PREFERRED)


class _Affinity(Wire):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class Named(Wire):
    name: str = ""


class ClaimEntry(Wire):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _Claim(Wire):
    claim_name: str


class _Ephemeral(Wire):
    volume_claim_template: dict[str, Any] = EMPTY


class _Present(Wire):
    pass


class PodVolume(Wire):
    name: str = ""
    persistent_volume_claim: _Claim | None = None
    ephemeral: _Ephemeral | None = None
    aws_elastic_block_store: _Present | None = None
    gce_persistent_disk: _Present | None = None
    azure_disk: _Present | None = None
    cinder: _Present | None = None
    rbd: _Present | None = None
    iscsi: _Present | None = None

    @property
    def inline_disk(self) -> bool:
        disks = (self.aws_elastic_block_store, self.gce_persistent_disk, self.azure_disk, self.cinder)
        return any((*disks, self.rbd, self.iscsi))


class _SchedulingGroup(Wire):
    pod_group_name: str = ""


class Spec(Wire):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Needs | None = None
    overhead: dict[str, Quantity] = EMPTY
    node_selector: dict[str, str] = EMPTY
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[_Spread, ...] = ()
    host_network: bool = False
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    resource_claims: tuple[ClaimEntry, ...] = ()
    restart_policy: str = ""
    # These differ between replicas, or over a pod's life. `read_spec` empties them.
    node_name: str = ""
    volumes: tuple[PodVolume, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    scheduling_group: _SchedulingGroup | None = None
    termination_grace_period_seconds: int = 30


_SOME_CLAIMS = (ClaimEntry(),)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Spec).decode


def read_spec(spec: Spec, own_labels: Labels, shared_memory: str = "") -> PodSpec:
    spec.node_name, spec.scheduling_gates, spec.scheduling_group = "", (), None
    if spec.volumes:
        spec.volumes = tuple(each for each in spec.volumes if each.inline_disk)
    if spec.resource_claims:
        spec.resource_claims = _SOME_CLAIMS
    key = _encode(spec)
    # Only matchLabelKeys and mismatchLabelKeys make the result depend on the pod's labels.
    return _read_once(key, own_labels if b"atchLabelKeys" in key else EMPTY, shared_memory)


@lru_cache(maxsize=32768)
def _read_once(key: bytes, own_labels: Labels, shared_memory: str) -> PodSpec:
    regions = _shared_memory(shared_memory)
    try:
        return _shared(_read(_decode(key), own_labels, regions))
    except InvalidInput as error:
        raise error.within(field="spec") from None


@lru_cache(maxsize=32768)
def _shared(spec: PodSpec) -> PodSpec:
    return spec


def _read(spec: Spec, own: Labels, regions: FrozenMap[int]) -> PodSpec:
    affinity = spec.affinity or _Affinity()
    nodes = affinity.node_affinity or _NodeAffinity()
    required, preferred = _pod_terms(affinity.pod_affinity, own, "affinity.podAffinity")
    repelled, avoided = _pod_terms(affinity.pod_anti_affinity, own, "affinity.podAntiAffinity")
    return PodSpec(
        pod_requests(spec.containers, spec.init_containers, spec.resources, spec.overhead),
        shared_labels(spec.node_selector),
        read_node_terms(nodes.required, f"affinity.nodeAffinity.{_REQUIRED}"),
        each_of(nodes.preferred, _preference, f"affinity.nodeAffinity.{_PREFERRED}"),
        tuple(dict.fromkeys(filter(None, each_of(spec.tolerations, read_toleration, "tolerations")))),
        each_of(
            spec.topology_spread_constraints, lambda each: _spread(each, own), "topologySpreadConstraints"
        ),
        required,
        repelled,
        preferred,
        avoided,
        _host_ports(spec),
        regions,
        spec.priority or 0,
        _unmodelled(spec),
    )


def _unmodelled(spec: Spec) -> tuple[str, ...]:
    found = {
        UNCOUNTED: spec.resource_claims,
        "a disk that is mounted without a PersistentVolumeClaim": spec.volumes,
        "a Gt or Lt toleration": any(each.operator in ("Gt", "Lt") for each in spec.tolerations),
    }
    return tuple(name for name, present in found.items() if present)


def read_toleration(toleration: Toleration) -> labels.Toleration | None:
    """None for a comparison, which is not modelled."""
    if toleration.operator in ("Gt", "Lt"):
        return None
    one_of(toleration.operator, ("", "Equal", "Exists"), "operator")
    one_of(toleration.effect, ("", *EFFECTS), "effect")
    if toleration.operator == "Exists":
        return labels.Toleration(toleration.key, "Exists", "", toleration.effect)
    if not toleration.key:
        raise InvalidInput(field="key", cause="it is missing", fix="name a key, or use the operator Exists")
    return labels.Toleration(toleration.key, "Equal", toleration.value, toleration.effect)


def _preference(each: _Preference) -> NodePreference:
    try:
        return NodePreference(read_node_term(each.preference or NodeSelectorTerm()), each.weight)
    except InvalidInput as error:
        raise error.within(field="preference") from None


def _values(own: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: own[name] for name in names if name in own}


def _topology_key(key: str) -> str:
    if not key:
        raise InvalidInput(
            field="topologyKey", cause="it is empty", fix=f"name a node label, like {keys.ZONE}"
        )
    return key


def _spread(rule: _Spread, own: Labels) -> Spread:
    one_of(rule.when_unsatisfiable, ("DoNotSchedule", "ScheduleAnyway"), "whenUnsatisfiable")
    one_of(rule.node_affinity_policy, _POLICIES, "nodeAffinityPolicy")
    one_of(rule.node_taints_policy, _POLICIES, "nodeTaintsPolicy")
    for name, number in (("maxSkew", rule.max_skew), ("minDomains", rule.min_domains)):
        if not 1 <= number < 2**31:
            raise InvalidInput(field=name, cause=f"{number} is not allowed", fix="use 1 to 2147483647")
    return Spread(
        _topology_key(rule.topology_key),
        read_selector(rule.label_selector, "labelSelector", _values(own, rule.match_label_keys)),
        rule.max_skew,
        rule.when_unsatisfiable == "DoNotSchedule",
        rule.min_domains,
        rule.node_affinity_policy != "Ignore",
        rule.node_taints_policy == "Honor",
    )


def _pod_term(term: _Term, own: Labels, weight: int = 0) -> PodTerm:
    same, different = _values(own, term.match_label_keys), _values(own, term.mismatch_label_keys)
    return PodTerm(
        _topology_key(term.topology_key),
        read_selector(term.label_selector, "labelSelector", same, different),
        tuple(sorted(set(term.namespaces))),
        read_selector(term.namespace_selector, "namespaceSelector"),
        weight,
    )


def _pod_terms(
    rules: _PodAffinity | None, own: Labels, path: str
) -> tuple[tuple[PodTerm, ...], tuple[PodTerm, ...]]:
    if rules is None:
        return (), ()

    def weighted(each: _WeightedTerm) -> PodTerm:
        try:
            return _pod_term(each.pod_affinity_term, own, each.weight)
        except InvalidInput as error:
            raise error.within(field="podAffinityTerm") from None

    return (
        each_of(rules.required, lambda each: _pod_term(each, own), f"{path}.{_REQUIRED}"),
        each_of(rules.preferred, weighted, f"{path}.{_PREFERRED}"),
    )


def _host_ports(spec: Spec) -> tuple[HostPort, ...]:
    lasting = (*(each for each in spec.init_containers if each.sidecar), *spec.containers)
    ports = {
        (number, port.protocol or "TCP", "" if port.hostIP == "0.0.0.0" else port.hostIP)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    }
    return tuple(HostPort(*each) for each in sorted(ports))


def _shared_memory(annotation: str) -> FrozenMap[int]:
    regions = {}
    try:
        for entry in filter(str.strip, annotation.split(",")):
            name, equals, size = entry.partition("=")
            if not (equals and name.strip()):
                raise InvalidInput(
                    cause=f"{quoted(entry)} names no region", fix="write it like cache=700M,lut=1Gi"
                )
            regions[name.strip()] = amount(MEMORY, size)
    except InvalidInput as error:
        raise error.within(field=f"metadata.annotations.{keys.SHARED_MEMORY}") from None
    return FrozenMap(regions) if regions else EMPTY
