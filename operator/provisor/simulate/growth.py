"""Measure how the operator's memory and decision time grow: over a week, and with more Provisioners."""

import random
import resource
import statistics
import sys
import time

from msgspec.structs import replace

from provisor import solver
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.groups import PodGroup
from provisor.model.instances import CloudView
from provisor.model.pods import Owner, Pod, PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code
from provisor.model.resources import CPU, MEMORY, PODS, Limits, Resources
from provisor.model.snapshot import Snapshot
from provisor.model.template import Kubelet, Template
from provisor.model.values import FrozenMap, Value
from provisor.policy.decide import decide
from provisor.simulate.world import World

_DAY, _PRICE_SECONDS = 86_400, 900  # EC2's spot prices are read that often
_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128)


class DayOfMemory(Value, frozen=True, rename="camel"):
    day: int
    price_changes: int
    decisions: int
    peak_mib: float


class ProvisionerTiming(Value, frozen=True, rename="camel"):
    provisioners: int
    first_seconds: float  # with nothing cached
    decision_seconds: float  # the median of the others
    peak_mib: float


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _catalog(types: int, draw: random.Random) -> Catalog:
    """Like a region of EC2: families in ten sizes, each in six zones, as spot and on demand."""
    kinds = []
    for index in range(types):
        family, cpus = index // len(_SIZES), _SIZES[index % len(_SIZES)]
        gib = cpus * 2 ** (1 + family % 3)
        size, price = Resources({CPU: cpus * 1000, MEMORY: gib << 30, PODS: 110}), cpus * 0.03 + gib * 0.004
        offerings = tuple(
            Offering(zone, bought_as, round(price * (1 + family / 200) * share, 4))
            for zone in "abcdef"
            for bought_as, share in ((keys.ON_DEMAND, 1), (keys.SPOT, draw.uniform(0.3, 0.6)))
        )
        labels = FrozenMap(
            {keys.ARCH: "amd64", "example.com/family": f"f{family}", "example.com/cpus": str(cpus)}
        )
        kinds.append(InstanceType(f"f{family}.{cpus}", size, size, offerings, labels))
    return Catalog("bench", tuple(kinds))


def _pod(name: str, millicores: int, **fields: object) -> Pod:
    spec = PodSpec(Resources({CPU: millicores, MEMORY: millicores << 20, PODS: 1}))
    return replace(
        Pod("default", name, spec, uid=name, owner=Owner("Job", name), unschedulable=True), **fields
    )


def memory(days: int, types: int) -> list[DayOfMemory]:
    """A gang waits on the limits behind a running pod, while all spot prices change every 15 minutes."""
    solver.warm()
    draw = random.Random(1)
    owner = Provisioner("default", Template(kubelet=Kubelet(max_pods=50)), limits=Limits(nodes=2))
    world = World(_catalog(types, draw), owner, _pod("running", 100_000, do_not_disrupt=True))
    world.run(120)
    size = Resources({CPU: 200_000})
    world.add(PodGroup("default", "gang", 2, size, created=world.now))
    world.add([_pod(f"gang-{index}", 100_000, group="gang") for index in range(2)])
    found = []
    for day in range(1, days + 1):
        for _ in range(_DAY // _PRICE_SECONDS):
            world.cloud.set_catalog(_catalog(types, draw))
            world.run(_PRICE_SECONDS)
        found.append(DayOfMemory(day, day * _DAY // _PRICE_SECONDS, world.tally.decisions, peak_mib()))
    if (reason := world.objects.groups["default/gang"].status.reason) is None or reason.code != Code.NO_ROOM:
        raise AssertionError(f"the gang was meant to wait for room: {reason}")
    return found


def provisioners(count: int, types: int, arrivals: int) -> ProvisionerTiming:
    """Each Provisioner has the whole catalog and a `maxPods` of its own. Unlike pods arrive one by one."""
    solver.warm()
    draw = random.Random(1)
    catalog = _catalog(types, draw)
    owners = tuple(Provisioner(f"p{n}", Template(kubelet=Kubelet(max_pods=10 + n))) for n in range(count))
    catalogs = FrozenMap({owner.name: catalog for owner in owners})
    snapshot, times = Snapshot(provisioners=owners, catalogs=catalogs, cloud=CloudView(listed_at=0)), []
    for index in range(arrivals):
        pod = _pod(f"pod-{index}", draw.randint(1, 160) * 100)
        if index % 2:
            pod = replace(
                pod, spec=replace(pod.spec, node_selector=FrozenMap({keys.ZONE: draw.choice("abcdef")}))
            )
        began = time.process_time()
        decision = decide(replace(snapshot, pods=(pod,)))
        times.append(time.process_time() - began)
        if not decision.plan.machines:
            raise AssertionError(f"nothing was bought: {decision.errors or decision.plan.unplaced}")
    return ProvisionerTiming(count, times[0], statistics.median(times[1:]), peak_mib())
