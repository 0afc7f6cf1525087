"""What NVIDIA's DRA driver should publish for a card, until a node that has one has shown that."""

from provisor.api.devices import described
from provisor.model.devices import MOST_DEVICES, Slice

_DRIVER = "gpu.nvidia.com"
# By EC2's name for a card: the driver's, its architecture, its compute capability, and its least MiB.
_CARDS = {
    "t4": ("Tesla T4", "Turing", "7.5.0", 15_360),
    "t4g": ("NVIDIA T4G", "Turing", "7.5.0", 15_360),
    "v100": ("Tesla V100-SXM2-{gib}GB", "Volta", "7.0.0", 16_384),
    "a10g": ("NVIDIA A10G", "Ampere", "8.6.0", 22_888),
    "a100": ("NVIDIA A100-SXM4-{gib}GB", "Ampere", "8.0.0", 40_960),
    "l4": ("NVIDIA L4", "Ada Lovelace", "8.9.0", 22_888),
    "l40s": ("NVIDIA L40S", "Ada Lovelace", "8.9.0", 45_776),
    "h100": ("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81_559),
    "h200": ("NVIDIA H200", "Hopper", "9.0.0", 143_771),
    "b200": ("NVIDIA B200", "Blackwell", "10.0.0", 183_359),
}


def cards(name: str, count: int, mib: int = 0) -> Slice:
    """`mib` is the memory of each, where the cloud says."""
    product, architecture, capability, least = _CARDS.get(
        name.lower(), (name and f"NVIDIA {name}", "", "", 0)
    )
    mib = mib or least
    attributes = {
        "type": ("string", "gpu"),
        "productName": ("string", product.replace("{gib}", str(round(mib / 1024)))),
        "architecture": ("string", architecture),
        "cudaComputeCapability": ("version", capability),
    }
    known = {key: typed for key, typed in attributes.items() if typed[1]}
    return described(_DRIVER, min(count, MOST_DEVICES), known, {"memory": f"{mib}Mi"} if mib else {})
