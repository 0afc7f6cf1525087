"""Resolve a pod's claims to the nodes that can mount them, and the attach limits that they count against."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec.structs import replace

from provisor.api.pod_resources import Needs
from provisor.api.selectors import LabelSelector, NodeSelector, read_node_terms, read_selector
from provisor.api.units import Quantity, read_resources
from provisor.api.wire import Json, Meta, Reader, Wire
from provisor.model import keys
from provisor.model.labels import Labels, NodeTerm, Requirement, Selector
from provisor.model.pods import Pod, Volume
from provisor.model.values import EMPTY, FrozenMap, Value

_STATIC = "kubernetes.io/no-provisioner"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_Suitable = tuple[list[str], tuple[NodeTerm, ...]]  # volumes, the smallest first, and where they are
_MIGRATED = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
}
# A driver adds its own zone label only once it runs on the node, so no node that is for sale has it.
_ZONE_KEYS = {
    "topology.ebs.csi.aws.com/zone": keys.ZONE,
    "topology.gke.io/zone": keys.ZONE,
    "topology.disk.csi.azure.com/zone": keys.ZONE,
    **keys.ALIASES,
}


class Claim(Value, frozen=True):
    volume: str = ""
    storage_class: str | None = None  # None for the default class
    size: int = 0
    modes: tuple[str, ...] = ()
    selector: Selector | None = None
    selected_node: str = ""
    lost: bool = False
    deleted: bool = False
    pod: str = ""  # the pod that owns it, and that it ends with


class Disk(Value, frozen=True):
    """A PersistentVolume."""

    driver: str
    terms: tuple[NodeTerm, ...]
    storage_class: str
    size: int
    modes: tuple[str, ...]
    labels: Labels
    claimed_by: str  # namespace/name


class StorageClass(Value, frozen=True):
    driver: str
    terms: tuple[NodeTerm, ...] = ()
    waits: bool = True  # for the first consumer
    default: bool = False
    created: float = 0.0


class _ClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: Needs = msgspec.field(default_factory=Needs)
    selector: LabelSelector | None = None


class _Phase(Wire):
    phase: str = ""


class _Claim(Wire):
    metadata: Meta = msgspec.field(default_factory=Meta)
    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)
    status: _Phase = msgspec.field(default_factory=_Phase)


class _Source(Wire):
    driver: str = ""


class _ClaimRef(Wire):
    namespace: str = ""
    name: str = ""


class _Affinity(Wire):
    required: NodeSelector | None = None


class _DiskSpec(Wire):
    capacity: dict[str, Quantity] = EMPTY
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    claim_ref: _ClaimRef | None = None
    node_affinity: _Affinity = msgspec.field(default_factory=_Affinity)
    csi: _Source | None = None
    aws_elastic_block_store: _Source | None = None
    gce_persistent_disk: _Source | None = None
    azure_disk: _Source | None = None
    cinder: _Source | None = None


class _Disk(Wire):
    metadata: Meta
    spec: _DiskSpec = msgspec.field(default_factory=_DiskSpec)


class _TopologyLabel(Wire):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Wire):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class _StorageClass(Wire):
    metadata: Meta
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()


class _Allocatable(Wire):
    count: int | None = None


class _Driver(Wire):
    name: str
    allocatable: _Allocatable = msgspec.field(default_factory=_Allocatable)


class _Drivers(Wire):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(Wire):
    spec: _Drivers = msgspec.field(default_factory=_Drivers)


SHAPES = {"PersistentVolume": _Disk, "StorageClass": _StorageClass}  # all that a dump keeps of these
_claim, _disk, _storage_class, _csi_node = (
    Reader(_Claim),
    Reader(_Disk),
    Reader(_StorageClass),
    Reader(_CsiNode),
)


def read_claim(raw: Json) -> Claim:
    claim = _claim(raw)
    meta, spec = claim.metadata, claim.spec
    return Claim(
        spec.volume_name,
        meta.annotations.get("volume.beta.kubernetes.io/storage-class", spec.storage_class_name),
        read_resources(spec.resources.requests, "spec.resources.requests")["storage"],
        spec.access_modes,
        read_selector(spec.selector, "spec.selector"),
        meta.annotations.get(_SELECTED_NODE, ""),
        claim.status.phase == "Lost",
        meta.deleted is not None,
        owner.name if (owner := meta.controller) and owner.kind == "Pod" else "",
    )


def read_disk(raw: Json) -> Disk:
    disk = _disk(raw)
    spec, labels = disk.spec, disk.metadata.labels
    in_tree = (spec.aws_elastic_block_store, spec.gce_persistent_disk, spec.azure_disk, spec.cinder)
    drivers = (driver for driver, source in zip(_MIGRATED.values(), in_tree, strict=True) if source)
    terms = read_node_terms(spec.node_affinity.required, "spec.nodeAffinity.required")
    placed = tuple(
        Requirement(key, "In", tuple(sorted(value.split("__"))))
        for key, value in sorted(labels.items())
        if keys.ALIASES.get(key, key) in (keys.ZONE, keys.REGION)
    )
    if placed and not terms:
        terms = (NodeTerm(placed),)
    return Disk(
        spec.csi.driver if spec.csi else next(drivers, ""),
        tuple(map(_with_usual_keys, terms)),
        spec.storage_class_name,
        read_resources(spec.capacity, "spec.capacity")["storage"],
        spec.access_modes,
        FrozenMap(labels),
        f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
    )


def read_storage_class(raw: Json) -> StorageClass:
    wire = _storage_class(raw)
    terms = (
        NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in topology.match_label_expressions))
        for topology in wire.allowed_topologies
    )
    marks = (f"storageclass{stage}.kubernetes.io/is-default-class" for stage in ("", ".beta"))
    return StorageClass(
        _MIGRATED.get(wire.provisioner, wire.provisioner),
        tuple(map(_with_usual_keys, terms)),
        wire.volume_binding_mode == "WaitForFirstConsumer",
        any(wire.metadata.annotations.get(mark) == "true" for mark in marks),
        wire.metadata.created,
    )


def read_attach_limits(raw: Json) -> FrozenMap[int]:
    drivers = _csi_node(raw).spec.drivers or ()
    return FrozenMap(
        {each.name: each.allocatable.count for each in drivers if each.allocatable.count is not None}
    )


def _with_usual_keys(term: NodeTerm) -> NodeTerm:
    return NodeTerm(
        tuple(replace(each, key=_ZONE_KEYS.get(each.key, each.key)) for each in term.labels), term.fields
    )


@dataclass
class Storage:
    """The volumes and classes of a cluster. `partial` is for files, which often leave the classes out."""

    disks: Mapping[str, Disk]
    classes: Mapping[str, StorageClass]
    partial: bool = False
    unknown: set[str] = field(default_factory=set)  # the Kind/name of what was assumed
    # Hand-made volumes are few, so each goes to one claim; volume -> the claim.
    promised: dict[str, str] = field(default_factory=dict)
    contenders: set[tuple[str, str]] = field(default_factory=set)  # the pods of claims that need one
    _suitable: dict[Claim, _Suitable] = field(default_factory=dict)

    def resolve(self, pod: Pod, claims: Mapping[str, Claim | None], nodes: Container[tuple[str, str]]) -> Pod:
        """The pod with its volumes, and with what keeps it from every node. `nodes` holds ("", name)."""
        volumes, problems, selected = [], [], ""
        for name, claim in claims.items():
            if claim and not claim.volume and self._class_name(claim) in self._static:
                self.contenders.add((pod.namespace, pod.name))
            found = self._volume(f"{pod.namespace}/{name}", claim) if claim else "does not exist"
            if claim and pod.node and claim.pod == pod.name and isinstance(found, Volume):
                found = replace(found, terms=self._terms_of_next(claim, found))
            if (
                claim
                and isinstance(found, Volume)
                and claim.modes in (("ReadWriteOnce",), ("ReadWriteOncePod",))
            ):
                found = replace(found, single_node=True)
            # No pod can start with such a claim, yet one that has it mounted still uses an attachment.
            if claim and (claim.deleted or claim.lost):
                problems.append(f"{name} {'is being deleted' if claim.deleted else 'has lost its volume'}")
            if claim and claim.selected_node and not (claim.volume or pod.node):
                selected = selected or claim.selected_node
                if ("", claim.selected_node) not in nodes:
                    found = (
                        f"waits for a volume on the node {claim.selected_node}, which does not exist; the "
                        "scheduler tries no other node until the volume's driver, or you, remove the "
                        f"claim's annotation {_SELECTED_NODE}"
                    )
            if isinstance(found, Volume):
                volumes.append(found)
            else:
                problems.append(f"{name} {found}")
        problem = f"its PersistentVolumeClaim {problems[0]}" if problems else ""
        return replace(pod, volumes=tuple(volumes), problem=problem, selected_node=selected)

    def _terms_of_next(self, claim: Claim, volume: Volume) -> tuple[NodeTerm, ...]:
        """Where a running pod's successor can have an ephemeral volume, which is made anew for it."""
        name = self._class_name(claim)
        if (kind := self.classes.get(name)) is None:
            return () if self.partial and not self.classes else volume.terms
        if kind.driver != _STATIC:
            return kind.terms
        free, terms = self._find_suitable(claim, name)
        return terms if free else volume.terms

    def _volume(self, key: str, claim: Claim) -> Volume | str:
        """The volume, or what is wrong with the claim."""
        if not claim.volume:
            return self._unbound(key, claim)
        if disk := self.disks.get(claim.volume):
            return Volume(key, disk.driver, disk.terms)
        return f"is bound to the PersistentVolume {claim.volume}, which does not exist"

    def _unbound(self, key: str, claim: Claim) -> Volume | str:
        name = self._class_name(claim)
        kind = self.classes.get(name)
        if kind is None and self.partial and not self.classes and claim.storage_class != "":
            self.unknown.add(f"StorageClass/{name}" if name else "a default StorageClass")
            kind = StorageClass("")
        if kind is None and name:
            return f"names the StorageClass {name}, which does not exist"
        if kind is None or not kind.waits:
            return "is not bound yet, and its class does not wait for a pod"
        if claim.selected_node:
            pinned = Requirement("metadata.name", "In", (claim.selected_node,))
            return Volume(key, kind.driver, (NodeTerm(fields=(pinned,)),))
        if kind.driver != _STATIC:
            return Volume(key, kind.driver, kind.terms)
        if reserved := self._reserved.get(key):
            return Volume(key, reserved.driver, reserved.terms)
        if claim not in self._suitable:
            self._suitable[claim] = self._find_suitable(claim, name)
        names, terms = self._suitable[claim]
        free = next((each for each in names if self.promised.get(each, key) == key), None)
        if free is None:
            return f"is not bound, and no free PersistentVolume of the class {name} suits it"
        self.promised[free] = key
        # The scheduler chooses among them all, so the promise only counts them and does not pin the pod.
        return Volume(key, self.disks[free].driver, terms)

    def _find_suitable(self, claim: Claim, class_name: str) -> _Suitable:
        disks = {
            name: disk
            for name, disk in sorted(self.disks.items(), key=lambda each: (each[1].size, each[0]))
            if disk.storage_class == class_name and _suits(disk, claim)
        }
        anywhere = any(not disk.terms for disk in disks.values())
        terms = dict.fromkeys(term for disk in disks.values() for term in disk.terms)
        return list(disks), () if anywhere else tuple(terms)

    def _class_name(self, claim: Claim) -> str:
        return self._default_class if claim.storage_class is None else claim.storage_class

    @cached_property
    def _static(self) -> set[str]:
        return {name for name, each in self.classes.items() if each.driver == _STATIC}

    @cached_property
    def _default_class(self) -> str:
        return max(
            ((each.created, name) for name, each in self.classes.items() if each.default), default=(0, "")
        )[1]

    @cached_property
    def _reserved(self) -> dict[str, Disk]:
        return {disk.claimed_by: disk for disk in self.disks.values() if disk.claimed_by}


def _suits(disk: Disk, claim: Claim) -> bool:
    return (
        not disk.claimed_by
        and disk.size >= claim.size
        and set(claim.modes) <= set(disk.modes)
        and (claim.selector is None or claim.selector.matches(disk.labels))
    )


class _AttachmentSpec(Wire):
    node_name: str


class _Attachment(Wire):
    spec: _AttachmentSpec


_attachment = Reader(_Attachment)


def read_attached_node(raw: Json) -> str:
    return _attachment(raw).spec.node_name
