"""A made-up catalog, for trying provisor without a cloud. No cloud sells these machines at these prices."""

from collections.abc import Mapping
from functools import cache

from provisor.api.devices import described
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources
from provisor.model.values import EMPTY, FrozenMap

NAME = "made-up"
_GIB = 2**30
_INSTANCE = "karpenter.k8s.aws/instance-"
_SPOT_SHARE = {"zone-a": 0.38, "zone-b": 0.35, "zone-c": 0.41}
_PER_CPU, _PER_GIB = 0.034, 0.004
_GIB_PER_CPU = {"compute": 2, "general": 4, "memory": 8}
# As EC2 has them, so that the usual requirements of a NodePool select something.
_CATEGORIES = {"compute": "c", "general": "m", "memory": "r", "gpu": "g"}
_GPU, _NPU, _NPU_CORE = "nvidia.com/gpu", "huawei.com/Ascend910", "huawei.com/npu-core"
_PER_DEVICE = {_GPU: 0.9, _NPU: 0.8, _NPU_CORE: 0.03}


@cache
def default_catalog() -> Catalog:
    plain = [
        _type(family, cpus, cpus, cpus * gib)
        for family, gib in _GIB_PER_CPU.items()
        for cpus in (2, 4, 8, 16, 32, 64)
    ]
    gpus = [_type("gpu", count, 8 * count, 32 * count, {_GPU: count}) for count in (1, 4, 8)]
    npus = [_type("npu", 8, 96, 384, {_NPU: 8}), _type("npu-core", 32, 32, 128, {_NPU_CORE: 32})]
    return Catalog(NAME, (*plain, *gpus, *npus))


def _type(family: str, size: int, cpus: int, gib: int, devices: Mapping[str, int] = EMPTY) -> InstanceType:
    price = cpus * _PER_CPU + gib * _PER_GIB + sum(_PER_DEVICE[name] * n for name, n in devices.items())
    capacity = Resources(
        {
            CPU: 1000 * cpus,
            MEMORY: gib * _GIB,
            EPHEMERAL_STORAGE: 100 * _GIB,
            PODS: min(110, 15 * cpus),
            **devices,
        }
    )
    reserved = {CPU: 60 + 5 * cpus, MEMORY: (384 + 32 * gib) * 2**20, EPHEMERAL_STORAGE: 10 * _GIB}
    offerings = (
        Offering(zone, capacity_type, round(price * share, 4))
        for zone, spot in _SPOT_SHARE.items()
        for capacity_type, share in ((keys.ON_DEMAND, 1), (keys.SPOT, spot))
    )
    labels = {
        keys.ARCH: "amd64",
        keys.OS: "linux",
        f"{_INSTANCE}family": family,
        f"{_INSTANCE}category": _CATEGORIES.get(family, family),
        f"{_INSTANCE}generation": "7",
        f"{_INSTANCE}cpu": str(cpus),
        f"{_INSTANCE}memory": str(gib * 1024),
    }
    card = {"type": ("string", "gpu"), "productName": ("string", "Made-up GPU")}
    slices = (described("gpu.nvidia.com", devices[_GPU], card, {MEMORY: "24Gi"}),) if _GPU in devices else ()
    return InstanceType(
        f"{family}-{size}", capacity, capacity - reserved, tuple(offerings), FrozenMap(labels), slices=slices
    )
