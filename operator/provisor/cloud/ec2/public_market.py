"""A market from the public price list alone. What only EC2's own API says is estimated. Pure."""

import math
import re
from collections.abc import Sequence

from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.market import Market
from provisor.cloud.ec2.price_list import PriceList, Product
from provisor.cloud.ec2.prices import Prices
from provisor.cloud.ec2.shapes import read_shape
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.values import EMPTY

ASSUMPTIONS = (
    "list prices for Linux on demand, with no spot prices",
    "every type is sold in every zone",
    "pods per node and GPU models are estimated from each type's size and family",
    "no limit on volumes, and no Neuron or EFA devices",
)
# The most vCPUs, and the network interfaces and addresses on each that such a type usually has.
_NETWORKS = ((1, 2, 4), (2, 3, 10), (12, 4, 15), (48, 8, 30), (math.inf, 15, 50))
_SMALL_BURSTABLE = {"nano": (2, 2), "micro": (2, 2), "small": (3, 4), "medium": (3, 6)}
_MODELS = {
    "T4": "g4dn",
    "T4g": "g5g",
    "A10G": "g5",
    "L4": "g6 g6f gr6 gr6f",
    "L40S": "g6e",
    "V100": "p3 p3dn",
    "A100": "p4d p4de",
    "H100": "p5",
    "H200": "p5e p5en",
    "B200": "p6-b200",
    "Radeon Pro V520": "g4ad",
}
_MODEL_OF = {family: model for model, families in _MODELS.items() for family in families.split()}
_MAKERS = {"Graviton": "AWS", "Grace": "NVIDIA", "AMD": "AMD", "Intel": "Intel"}
_MEMORY = re.compile(r"([\d,]+(?:\.\d+)?) ?GiB")
_NVME = re.compile(r"(?:(\d+) ?x ?)?(\d+) ?(?:GB )?NVMe")
_COUNT = re.compile(r"\d+(\.\d+)?")


def public_market(listed: PriceList, region: str, zones: Sequence[str], own: Prices) -> Market:
    described = {each.name: _described(each) for each in listed.products if not each.name.startswith("mac")}
    shapes = {name: shape for name, info in described.items() if info and (shape := read_shape(info))}
    unread = sorted(described.keys() - shapes.keys())
    return Market(
        region,
        shapes,
        dict.fromkeys(zones, EMPTY),
        dict.fromkeys(shapes, frozenset(zones)),
        {Scope(each.name, "", keys.ON_DEMAND): each.price for each in listed.products},
        {},
        own,
        (f"types left out because the list gives no size: {', '.join(unread)}",) if unread else (),
    )


def _described(product: Product) -> Json | None:
    """As DescribeInstanceTypes would have it."""
    memory = _MEMORY.fullmatch(product.memory)
    if not (memory and product.vcpus.isdigit()):
        return None
    vcpus, (family, _, size) = int(product.vcpus), product.name.partition(".")
    maker = next((maker for word, maker in _MAKERS.items() if word in product.processor), None)
    interfaces, addresses = next(each[1:] for each in _NETWORKS if vcpus <= each[0])
    if re.match(r"t\d", family):
        interfaces, addresses = _SMALL_BURSTABLE.get(size, (interfaces, addresses))
    info: Json = {
        "InstanceType": product.name,
        "ProcessorInfo": {
            "SupportedArchitectures": ["arm64" if maker in ("AWS", "NVIDIA") else "x86_64"],
            "Manufacturer": maker,
        },
        "SupportedVirtualizationTypes": ["hvm"],
        "SupportedUsageClasses": [keys.ON_DEMAND, keys.SPOT],
        "BareMetal": size.startswith("metal"),
        "VCpuInfo": {"DefaultVCpus": vcpus},
        "MemoryInfo": {"SizeInMiB": round(float(memory[1].replace(",", "")) * 1024)},
        "NetworkInfo": {"MaximumNetworkInterfaces": interfaces, "Ipv4AddressesPerInterface": addresses},
    }
    # The list counts other accelerators as GPUs too.
    if family[0] in "gp" and (count := _COUNT.match(product.gpus)) and float(count[0]):
        gpu = {"Manufacturer": "AMD" if family == "g4ad" else "NVIDIA", "Name": _MODEL_OF.get(family)}
        info["GpuInfo"] = {"Gpus": [gpu | {"Count": math.ceil(float(count[0]))}]}
    if disks := _NVME.match(product.storage):
        total = int(disks[1] or 1) * int(disks[2])
        info["InstanceStorageInfo"] = {"NvmeSupport": "required", "TotalSizeInGB": total}
    return info
