"""What a `spec.provider` and kubelet settings make of each instance type: interfaces, pods and size. Pure."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from provisor.cloud.ec2 import shapes
from provisor.cloud.ec2.shapes import EFA, GIB, Shape
from provisor.cloud.ec2.spec import Spec
from provisor.model.resources import MEMORY, PODS, Resources
from provisor.model.template import Kubelet
from provisor.model.values import FrozenMap

_PREFIX = 16  # addresses
# What AWS recommends at most under prefix delegation, below 30 vCPUs and from there on.
_MOST_PODS, _MANY_CPUS = (110, 250), 30


class Interface(NamedTuple):
    card: int = 0
    device: int = 0
    type: str = "interface"


@dataclass(frozen=True)
class Nodes:
    spec: Spec
    settings: Kubelet  # the Provisioner's

    @cached_property
    def raid(self) -> bool:
        return self.spec.instance_store == "RAID0" or self.spec.own_settings.raid

    @cached_property
    def _kubelet(self) -> Kubelet:
        """The Provisioner's settings, over those of the user data."""
        ours, theirs = self.settings, self.spec.own_settings.kubelet
        return replace(
            ours,
            max_pods=ours.max_pods or theirs.max_pods,
            pods_per_core=ours.pods_per_core or theirs.pods_per_core,
            kube_reserved=Resources(theirs.kube_reserved | ours.kube_reserved),
            system_reserved=Resources(theirs.system_reserved | ours.system_reserved),
            eviction_hard=FrozenMap(theirs.eviction_hard | ours.eviction_hard),
        )

    def suits(self, shape: Shape) -> bool:
        listed = self.spec.network_interfaces
        return (
            self._addresses(shape) > 2
            and all(each.card < shape.cards for each in listed)
            and sum(each.type != "interface" for each in listed) <= shape.efas
        )

    def _addresses(self, shape: Shape) -> int:
        """The pods that the VPC CNI has addresses for, with the two on the host's network."""
        taken = sum(each.card == 0 and each.type == "efa-only" for each in self.spec.network_interfaces)
        slots = (shape.interfaces - self.spec.reserved_interfaces - taken) * shape.interface_addresses
        if self.spec.prefix_delegation and shape.nitro:
            return min(slots * _PREFIX + 2, _MOST_PODS[shape.vcpus >= _MANY_CPUS])
        return slots + 2

    def kubelet(self, shape: Shape) -> Kubelet:
        """What its kubelet is told. `max_pods` is left out where the image's own is right."""
        kubelet, addresses = self._kubelet, self._addresses(shape)
        most = kubelet.max_pods or (None if addresses == shape.addresses else addresses)
        if kubelet.pods_per_core and self.spec.family == "Bottlerocket":  # which has no such setting
            most = min(most or addresses, kubelet.pods_per_core * shape.vcpus)
        kubelet = replace(kubelet, max_pods=most)
        if self.spec.family == "AL2" and (most or kubelet.kube_reserved):  # whose flag replaces all of them
            kubelet = replace(kubelet, kube_reserved=shapes.reserved(shape, kubelet))
        return kubelet

    def interfaces(self, shape: Shape, requests: Resources) -> tuple[Interface, ...]:
        if listed := self.spec.network_interfaces:
            return tuple(sorted(Interface(each.card, each.device, each.type) for each in listed))
        if not (requests[EFA] and shape.efas):
            return (Interface(),)
        # EC2 gives no public address to an instance that starts with several interfaces.
        count = 1 if self.spec.associate_public_ip else shape.efas
        return tuple(Interface(card, min(card, 1), "efa") for card in range(count))

    def on_request(self, shape: Shape) -> tuple[str, ...]:
        return (EFA,) if shape.efas and not self.spec.network_interfaces else ()

    def size(self, shape: Shape) -> tuple[Resources, Resources]:
        """Its capacity and allocatable, with all the EFAs that it can have."""
        storage = (self.raid and shape.nvme_gb * 10**9) or self.spec.disk.gib * GIB
        capacity, allocatable = shapes.size(shape, self.kubelet(shape), storage)
        efas = sum(each.type != "interface" for each in self.interfaces(shape, Resources({EFA: 1})))
        more = Resources.of({EFA: efas, **self.spec.huge_pages})
        pages = {MEMORY: sum(self.spec.huge_pages.values())}
        return capacity + more, (allocatable + more - pages).at_least({})

    def attach_limits(self, shape: Shape) -> FrozenMap[int]:
        system = {"/dev/xvda"} if self.spec.image_family.data_device else set()
        return shapes.attach_limits(shape, len(system.union(each.device for each in self.spec.disks)))

    def addresses_for(self, requests: Resources, *, ipv6: bool) -> int:
        """How many of its subnet's IPv4 addresses an instance and its planned pods take."""
        pods = 0 if ipv6 else requests[PODS]
        return 1 + (_PREFIX * ceil(pods / _PREFIX) if self.spec.prefix_delegation else pods)
