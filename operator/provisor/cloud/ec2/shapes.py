"""From EC2's description of an instance type to the node that EKS's image makes of it. Pure."""

import math
import re
from collections.abc import Iterator

from provisor.api import nvidia
from provisor.cloud.ec2.aws import Json
from provisor.model import keys
from provisor.model.devices import Slice
from provisor.model.labels import Labels
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources
from provisor.model.template import Kubelet, Threshold
from provisor.model.values import FrozenMap, Value

MIB, GIB = 2**20, 2**30
LABEL = "karpenter.k8s.aws/instance-"
STANDARD, NVIDIA, NEURON = "standard", "nvidia", "neuron"
BUILDS = (
    ("x86_64", STANDARD),
    ("x86_64", NVIDIA),
    ("x86_64", NEURON),
    ("arm64", STANDARD),
    ("arm64", NVIDIA),
)
EFA = "vpc.amazonaws.com/efa"

_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_GPUS = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}
_NEURON_DEVICES, _NEURON_CORES = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"
_EBS_DRIVER = "ebs.csi.aws.com"
_NAME = re.compile(r"(?P<category>[a-z]+)(-[0-9]+tb)?(?P<generation>[0-9]+)")
# What the hypervisor and the kernel keep. It errs on the high side, and the first node corrects it.
_MEMORY_LOST, _ARM_MIB_LOST = 0.075, 64
# Millicores from, to, and the ten-thousandths of them that nodeadm reserves.
_CPU_RESERVED = ((0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, 10**9, 25))
_EVICTION = {
    "memory.available": (MEMORY, Threshold(100 * MIB)),
    "nodefs.available": (EPHEMERAL_STORAGE, Threshold(percent=10)),
}


class Shape(Value, frozen=True):
    name: str
    arch: str  # as EC2 writes it
    variant: str  # of EKS's image
    vcpus: int
    memory_mib: int
    interfaces: int  # of the default card
    interface_addresses: int  # that one interface has for pods
    devices: Resources
    labels: Labels
    capacity_types: tuple[str, ...]
    metal: bool
    nitro: bool
    volumes: int  # how many the EBS driver can attach; 0 if unknown
    cards: int
    efas: int
    nvme_gb: int  # of instance store
    placements: tuple[str, ...]  # the strategies of the placement groups that it can be in
    slices: tuple[Slice, ...] = ()

    @property
    def addresses(self) -> int:
        """The pods that the VPC CNI has addresses for by default, with the two on the host's network."""
        return self.interfaces * self.interface_addresses + 2


def read_shape(info: Json) -> Shape | None:
    """None for a type that cannot run EKS's Linux image."""
    arch = next(
        (each for each in info["ProcessorInfo"]["SupportedArchitectures"] if each in _ARCHITECTURES), ""
    )
    network = info.get("NetworkInfo", {})
    if not arch or "hvm" not in info.get("SupportedVirtualizationTypes", ()) or not _interfaces(network):
        return None
    devices, metal = Resources.total(_devices(info)), info.get("BareMetal", False)
    return Shape(
        name=info["InstanceType"],
        arch=arch,
        variant=NVIDIA if devices[_GPUS["NVIDIA"]] else NEURON if devices[_NEURON_DEVICES] else STANDARD,
        vcpus=info["VCpuInfo"]["DefaultVCpus"],
        memory_mib=info["MemoryInfo"]["SizeInMiB"],
        interfaces=_interfaces(network),
        interface_addresses=network.get("Ipv4AddressesPerInterface", 1) - 1,
        devices=devices,
        labels=FrozenMap({keys.ARCH: _ARCHITECTURES[arch], keys.OS: "linux", **_labels(info)}),
        capacity_types=tuple(
            e for e in (keys.ON_DEMAND, keys.SPOT) if e in info.get("SupportedUsageClasses", ())
        ),
        metal=metal,
        nitro=metal or info.get("Hypervisor") == "nitro",
        volumes=_volumes(info.get("EbsInfo", {})),
        cards=network.get("MaximumNetworkCards", 1),
        efas=network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
        nvme_gb=_nvme_gb(info),
        placements=tuple(info.get("PlacementGroupInfo", {}).get("SupportedStrategies", ())),
        slices=tuple(_slices(info)),
    )


def reserved_memory(max_pods: int) -> int:
    return (255 + 11 * max_pods) * MIB


def reserved(shape: Shape, kubelet: Kubelet) -> Resources:
    """What is held back for the kubelet and the container runtime."""
    cpu = shape.vcpus * 1000
    defaults = {
        CPU: sum(max(0, min(cpu, end) - start) * share // 10_000 for start, end, share in _CPU_RESERVED),
        MEMORY: reserved_memory(kubelet.max_pods or shape.addresses),
        EPHEMERAL_STORAGE: GIB,
    }
    return Resources(defaults | kubelet.kube_reserved)


def size(shape: Shape, kubelet: Kubelet, storage: int) -> tuple[Resources, Resources]:
    """Its capacity and allocatable."""
    cpu, mib = shape.vcpus * 1000, shape.memory_mib - (_ARM_MIB_LOST if shape.arch == "arm64" else 0)
    max_pods = kubelet.max_pods or shape.addresses
    capacity = shape.devices + {
        CPU: cpu,
        MEMORY: (mib - math.ceil(mib * _MEMORY_LOST)) * MIB,
        EPHEMERAL_STORAGE: storage,
        PODS: min(max_pods, (kubelet.pods_per_core or max_pods) * shape.vcpus),
    }
    eviction = {
        name: kubelet.eviction_hard.get(signal, default).of(capacity[name])
        for signal, (name, default) in _EVICTION.items()
    }
    return capacity, (capacity - reserved(shape, kubelet) - kubelet.system_reserved - eviction).at_least({})


def attach_limits(shape: Shape, further_disks: int = 0) -> FrozenMap[int]:
    return FrozenMap({_EBS_DRIVER: max(0, shape.volumes - further_disks)} if shape.volumes else {})


def _nvme_gb(info: Json) -> int:
    storage = info.get("InstanceStorageInfo", {})
    return (
        int(storage.get("TotalSizeInGB", 0))
        if storage.get("NvmeSupport", "unsupported") != "unsupported"
        else 0
    )


def _default_card(network: Json) -> Json:
    index = network.get("DefaultNetworkCardIndex", 0)
    return next(
        (card for card in network.get("NetworkCards", ()) if card["NetworkCardIndex"] == index), network
    )


def _interfaces(network: Json) -> int:
    # The type's own count adds up all its cards, and the CNI uses only one.
    return int(_default_card(network).get("MaximumNetworkInterfaces", 0))


def _volumes(ebs: Json) -> int:
    # The root disk takes one attachment. Under a shared limit, so does the first network interface.
    taken = 1 if ebs.get("AttachmentLimitType") == "dedicated" else 2
    return max(0, int(ebs.get("MaximumEbsAttachments", 0)) - taken)


def _gpu_count(gpu: Json) -> int:
    # A fraction of a card has a Count of 0, and shows as one device.
    return int(gpu.get("Count") or gpu.get("LogicalGpuCount", 0))


def _devices(info: Json) -> Iterator[dict[str, int]]:
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        if resource := _GPUS.get(gpu.get("Manufacturer")):
            yield {resource: _gpu_count(gpu)}
    for chip in info.get("NeuronInfo", {}).get("NeuronDevices", ()):
        cores = chip["Count"] * chip.get("CoreInfo", {}).get("Count", 0)
        yield {_NEURON_DEVICES: chip["Count"], _NEURON_CORES: cores}


def _slices(info: Json) -> Iterator[Slice]:
    # A fraction of a card needs another driver.
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        if gpu.get("Manufacturer") == "NVIDIA" and gpu.get("Count"):
            yield nvidia.cards(
                gpu.get("Name", ""), gpu["Count"], gpu.get("MemoryInfo", {}).get("SizeInMiB", 0)
            )


def _labels(info: Json) -> dict[str, str]:
    family, _, size_name = info["InstanceType"].partition(".")
    named, processor, network = _NAME.match(family), info["ProcessorInfo"], info["NetworkInfo"]
    ebs = info.get("EbsInfo", {})
    facts = {
        **(named.groupdict() if named else {}),
        "family": family,
        "size": size_name,
        "cpu": info["VCpuInfo"]["DefaultVCpus"],
        "cpu-manufacturer": processor.get("Manufacturer"),
        "cpu-sustained-clock-speed-mhz": round(processor.get("SustainedClockSpeedInGhz", 0) * 1000) or None,
        "memory": info["MemoryInfo"]["SizeInMiB"],
        "hypervisor": info.get("Hypervisor"),
        "capability-flex": "-flex" in family,
        "tenancy": "default",
        "encryption-in-transit-supported": network.get("EncryptionInTransitSupported", False),
        "network-bandwidth": round(_default_card(network).get("BaselineBandwidthInGbps", 0) * 1000) or None,
    }
    facts["local-nvme"] = _nvme_gb(info) or None
    if ebs.get("EbsOptimizedSupport") == "default":
        facts["ebs-bandwidth"] = ebs.get("EbsOptimizedInfo", {}).get("MaximumBandwidthInMbps")
    for gpu in info.get("GpuInfo", {}).get("Gpus", [])[:1]:
        facts |= _device_facts("gpu", gpu) | {"gpu-memory": gpu.get("MemoryInfo", {}).get("SizeInMiB")}
    for chip in info.get("NeuronInfo", {}).get("NeuronDevices", [])[:1]:
        facts |= _device_facts("accelerator", {"Manufacturer": "aws", **chip})
    return {LABEL + name: _label_value(fact) for name, fact in facts.items() if fact is not None}


def _device_facts(prefix: str, device: Json) -> Json:
    facts = {
        "name": device.get("Name"),
        "manufacturer": device.get("Manufacturer"),
        "count": _gpu_count(device),
    }
    return {f"{prefix}-{name}": fact for name, fact in facts.items()}


def _label_value(fact: object) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", str(fact).lower())[:63].strip("-._")
