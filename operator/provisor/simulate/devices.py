"""The scheduler's part in dynamic resource allocation, and that of the claims' controller."""

from collections import defaultdict

from msgspec.structs import replace

from provisor.api import cel
from provisor.model.cluster import Node
from provisor.model.devices import ClaimSpec, DeviceId, PodClaim, ResourceClaim
from provisor.model.labels import NodeTerm, Requirement
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.model.values import FrozenMap
from provisor.policy.claims import asks
from provisor.policy.claims.allocation import allocate
from provisor.policy.claims.inventories import Published, pools_of
from provisor.policy.claims.matching import Hardware, view_of
from provisor.simulate.objects import Objects

_EXTENDED = "extended-resources"


class Devices:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._users: dict[str, set[str]] = defaultdict(set)  # by claim, the uids of its bound pods
        objects.watchers.append(self._release)

    def backed(self, pod: Pod, node: Node) -> Resources:
        """The pod's extended resources that devices in slices would serve on a node."""
        if not (classes := self._objects.devices.classes):
            return Resources()
        names = (name for name in asks.backing_classes(classes) if not node.allocatable[name])
        return Resources.of({name: pod.spec.requests[name] for name in names})

    def allocation(self, pod: Pod, node: Node) -> dict[str, ResourceClaim] | None:
        """The claims that binding the pod there would allocate, by name. None if they do not fit."""
        objects, wanted = self._objects.devices, dict[str, ClaimSpec]()
        backed = self.backed(pod, node)
        extended = asks.extended_needs(backed, backed, asks.backing_classes(objects.classes))
        try:
            for entry in pod.device_claims:
                claim = objects.claims.get(f"{pod.namespace}/{entry.claim}")
                if claim is None or claim.devices is None:
                    wanted[_claim_name(pod, entry)] = asks.spec_of(objects, pod.namespace, entry, anew=False)
                elif not all(term.matches(node.labels, node.name) for term in claim.terms):
                    return None
            ask = asks.ask_of(tuple(wanted.values()), extended, objects.classes)
        except asks.Unresolved:
            return None
        published = pools_of(objects.slices).by_node.get(node.name, Published())
        taken = {device for claim in objects.claims.values() for device in claim.devices or ()}
        free = sum(1 << at for at, each in enumerate(published.ids) if each not in taken)
        view = view_of(ask, Hardware(published.devices), cel.evaluator() or (lambda *_: False))
        if view.error or (found := allocate(view.requests, free)) is None:
            return None
        owners = [name for name, spec in wanted.items() for _ in spec.requests]
        owners += [f"{pod.name}-{_EXTENDED}"] * len(extended)
        devices: dict[str, list[DeviceId]] = {name: [] for name in owners}
        for name, (part, given) in zip(owners, found, strict=True):
            devices[name] += (
                each for at, each in enumerate(published.ids) if given >> at & 1 and not part.admin
            )
        here = (NodeTerm(fields=(Requirement("metadata.name", "In", (node.name,)),)),)
        return {
            name: ResourceClaim(wanted.get(name, ClaimSpec()), tuple(own), here)
            for name, own in devices.items()
        }

    def reserve(self, pod: Pod, node: Node) -> None:
        """Allocate the claims of a pod that is about to be bound."""
        objects, made = self._objects, self.allocation(pod, node) or {}
        entries = tuple(replace(each, claim=_claim_name(pod, each)) for each in pod.device_claims)
        extended = f"{pod.name}-{_EXTENDED}"
        objects.edit_pod(pod.uid, device_claims=entries, extended_claim=extended if extended in made else "")
        claims = {
            **objects.devices.claims,
            **{f"{pod.namespace}/{name}": each for name, each in made.items()},
        }
        objects.edit_devices(claims=FrozenMap(claims))
        for name in {*made, *(each.claim for each in entries)}:
            self._users[f"{pod.namespace}/{name}"].add(pod.uid)

    def _release(self, before: Pod | None, after: Pod | None) -> None:
        if not (self._users and before and before.node) or (after and not after.finished):
            return
        claims = dict(self._objects.devices.claims)
        for entry in (*before.device_claims, PodClaim("", before.extended_claim, _EXTENDED)):
            key = f"{before.namespace}/{entry.claim}"
            if before.uid in self._users.get(key, ()):
                self._users[key].remove(before.uid)
                if not self._users[key]:
                    del self._users[key]
                    if (claim := claims.pop(key, None)) and not entry.template:
                        claims[key] = ResourceClaim(claim.spec)
        if claims != self._objects.devices.claims:
            self._objects.edit_devices(claims=FrozenMap(claims))


def _claim_name(pod: Pod, entry: PodClaim) -> str:
    return entry.claim or f"{pod.name}-{entry.name}"
