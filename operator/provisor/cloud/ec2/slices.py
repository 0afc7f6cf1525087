"""What NVIDIA's DRA driver should publish on an instance type, until a node of it has shown that. Pure."""

from collections.abc import Iterator

from provisor.api.devices import described
from provisor.cloud.ec2.aws import Json
from provisor.model.devices import Slice

DRIVER = "gpu.nvidia.com"
# By EC2's name for a card: the driver's, its architecture, and its compute capability.
_CARDS = {
    "T4": ("Tesla T4", "Turing", "7.5.0"),
    "T4g": ("NVIDIA T4G", "Turing", "7.5.0"),
    "V100": ("Tesla V100-SXM2-{gib}GB", "Volta", "7.0.0"),
    "A10G": ("NVIDIA A10G", "Ampere", "8.6.0"),
    "A100": ("NVIDIA A100-SXM4-{gib}GB", "Ampere", "8.0.0"),
    "L4": ("NVIDIA L4", "Ada Lovelace", "8.9.0"),
    "L40S": ("NVIDIA L40S", "Ada Lovelace", "8.9.0"),
    "H100": ("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0"),
    "H200": ("NVIDIA H200", "Hopper", "9.0.0"),
    "B200": ("NVIDIA B200", "Blackwell", "10.0.0"),
}


def slices_of(info: Json) -> Iterator[Slice]:
    """A fraction of a card, which has a Count of 0, needs another driver and gets none."""
    for gpu in info.get("GpuInfo", {}).get("Gpus", ()):
        if gpu.get("Manufacturer") != "NVIDIA" or not gpu.get("Count"):
            continue
        name, mib = gpu.get("Name", ""), gpu.get("MemoryInfo", {}).get("SizeInMiB", 0)
        product, architecture, capability = _CARDS.get(name, (f"NVIDIA {name}", "", ""))
        attributes = {
            "type": ("string", "gpu"),
            "productName": ("string", product.replace("{gib}", str(round(mib / 1024)))),
            "architecture": ("string", architecture),
            "cudaComputeCapability": ("version", capability),
        }
        known = {key: typed for key, typed in attributes.items() if typed[1]}
        yield described(DRIVER, gpu["Count"], known, {"memory": f"{mib}Mi"} if mib else {})
