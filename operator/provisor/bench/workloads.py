"""Seeded problems to time the solver on. Every call builds new objects, so no solver cache knows them."""

import random
from collections.abc import Iterator
from enum import StrEnum

from msgspec.structs import replace

from provisor.api.default_catalog import default_catalog
from provisor.model import keys
from provisor.model.catalog import InstanceType, Offering
from provisor.model.labels import Labels, Requirement, Selector
from provisor.model.plan import Pool, Problem
from provisor.model.pods import Daemon, Owner, Pod, PodSpec, PodTerm, Spread
from provisor.model.provisioners import Provisioner
from provisor.model.resources import CPU, MEMORY, PODS, Resources
from provisor.model.values import EMPTY, FrozenMap

_MIB = 2**20
_MILLICORES, _MEBIBYTES = (100, 250, 500, 1000, 1500), (100, 256, 512, 1024, 2048, 4096)
_PLACES = ((keys.SPOT, 1), (keys.SPOT, 2), (keys.ON_DEMAND, 1), (keys.ON_DEMAND, 2), (keys.ON_DEMAND, 3))
_NO_RULES = PodSpec()


class Mix(StrEnum):
    """The pods of Karpenter's scheduling benchmark."""

    PLAIN = "plain"  # its 2023 mix as it ran, with no topology rule enforced
    SEED = "seed"  # the same pods with their spreads and affinities
    MODERN = "modern"  # its mix of today, which adds anti-affinity


class _Demand:
    """Equal specs and labels share one object, as they do when manifests are read."""

    def __init__(self) -> None:
        self.pods: list[Pod] = []
        self._specs: dict[PodSpec, PodSpec] = {}
        self._labels: dict[Labels, Labels] = {}

    def add(self, owner: str, labels: Labels, spec: PodSpec) -> None:
        name = f"{owner}-{len(self.pods)}"
        spec, labels = self._specs.setdefault(spec, spec), self._labels.setdefault(labels, labels)
        self.pods.append(
            Pod(
                "default",
                name,
                spec,
                labels,
                f"default/{name}",
                owner=Owner("ReplicaSet", owner),
                unschedulable=True,
            )
        )


def mixed(mix: Mix, pods: int, types: int, seed: int) -> Problem:
    """Pods of random sizes, on types that grow by one CPU and 2 GiB at a price in proportion."""
    demand, rules, sizes = _Demand(), random.Random(f"rules {seed}"), random.Random(seed)
    for labels, spec in _roles(mix, pods, rules):
        requests = _requests(sizes.choice(_MILLICORES), sizes.choice(_MEBIBYTES))
        demand.add("pod", labels, replace(_NO_RULES if mix is Mix.PLAIN else spec, requests=requests))
    kinds = tuple(_linear_type(cpus) for cpus in range(1, types + 1))
    return Problem(tuple(demand.pods), (Pool(Provisioner("default"), kinds),))


def services(pods: int, seed: int) -> Problem:
    """Deployments of very unequal size, some spread or kept apart, on built-in on-demand types."""
    demand, dice = _Demand(), random.Random(seed)
    while left := pods - len(demand.pods):
        name = f"service-{len(demand.pods)}"
        labels = FrozenMap(app=name)
        millicores = dice.choice((50, 100, 250, 500, 1000, 2000, 4000))
        replicas = min(200, left, int(2 * dice.paretovariate(0.9)))
        apart = dice.random() < 0.2 and replicas <= 30
        spec = PodSpec(
            _requests(millicores, max(64, int(millicores * dice.choice((0.5, 1, 2, 4, 8))))),
            spreads=(Spread(keys.ZONE, _selecting(labels)),) if dice.random() < 0.5 else (),
            anti_affinity=(PodTerm(keys.HOSTNAME, _selecting(labels)),) if apart else (),
        )
        for _ in range(replicas):
            demand.add(name, labels, spec)
    owner = Provisioner("default", requirements=(Requirement(keys.CAPACITY_TYPE, "In", (keys.ON_DEMAND,)),))
    kinds = tuple(replace(kind) for kind in default_catalog().types)
    agents = (Daemon("kube-system", "agent", PodSpec(_requests(250, 448)), EMPTY),)
    return Problem(tuple(demand.pods), (Pool(owner, kinds),), daemons=agents)


def _roles(mix: Mix, count: int, dice: random.Random) -> Iterator[tuple[Labels, PodSpec]]:
    def drawn(key: str) -> Labels:
        return FrozenMap({key: dice.choice("abcdefg")})

    share = count // (5 if mix is Mix.MODERN else 7)
    for _ in range(share):
        for key in (keys.ZONE, keys.HOSTNAME):
            yield drawn("spread"), PodSpec(spreads=(Spread(key, _selecting(drawn("spread"))),))
        if mix is Mix.MODERN:
            own, loner = drawn("affinity"), FrozenMap(app="loner")
            yield own, PodSpec(affinity=(PodTerm(keys.ZONE, _selecting(own)),))
            yield loner, PodSpec(anti_affinity=(PodTerm(keys.HOSTNAME, _selecting(loner)),))
        else:
            for key in (keys.ZONE, keys.HOSTNAME):
                yield drawn("affinity"), PodSpec(affinity=(PodTerm(key, _selecting(drawn("affinity"))),))
    for _ in range(count - 4 * share):
        yield drawn("spread"), _NO_RULES


def _selecting(labels: Labels) -> Selector:
    return Selector(tuple(Requirement(key, "In", (value,)) for key, value in labels.items()))


def _requests(millicores: int, mebibytes: int, pods: int = 1) -> Resources:
    return Resources({CPU: millicores, MEMORY: mebibytes * _MIB, PODS: pods})


def _linear_type(cpus: int) -> InstanceType:
    capacity = _requests(1000 * cpus, 2048 * cpus, 10 * cpus)
    price = round(0.1 * cpus + 0.1 * capacity[MEMORY] / 1e9, 6)
    return InstanceType(
        f"linear-{cpus}",
        capacity,
        capacity - _requests(100, 10, 0),
        tuple(Offering(f"zone-{zone}", market, price) for market, zone in _PLACES),
        FrozenMap({keys.ARCH: "amd64"}),
    )
