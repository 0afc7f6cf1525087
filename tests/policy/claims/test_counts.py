"""The counts against a plain first-fit allocator, on random nodes and claims."""

import os
from itertools import combinations, product
from random import Random

from provisor.model.cluster import Node
from provisor.model.devices import (
    ALL,
    Attribute,
    ClaimSpec,
    DeviceClass,
    DeviceObjects,
    DeviceRequest,
    MatchAttribute,
    PodClaim,
    PublishedDevice,
    ResourceClaim,
    ResourceSlice,
    Slice,
)
from provisor.model.pods import Pod, PodSpec
from provisor.model.resources import NOTHING
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap
from provisor.policy.claims import counted

RUNS = int(os.environ.get("PROVISOR_TEST_RUNS", "400"))


def evaluate(letters, device):
    """A selector lists the sorts that it takes."""
    return bool(device.driver) and device.attributes[1].value in letters


def first_fit(spec, devices, free):
    """The devices of the first allocation, in the scheduler's order, or None."""

    def picks(options):
        for option in options:
            matching = [at for at, each in enumerate(devices) if evaluate(option.selectors[0], each)]
            yield from combinations(matching, max(1, len(matching)) if option.count == ALL else option.count)

    for chosen in product(*map(picks, spec.requests)):
        given = [at for each in chosen for at in each]
        rings = {devices[at].attributes[0] for at in given}
        if len(set(given)) == len(given) and free.issuperset(given) and not (spec.matches and len(rings) > 1):
            return set(given)
    return None


def draw(dice, simple):
    def request():
        sorts = dice.choice(["abc", "abc", "ab", "a"] + ["bc", "c"] * (not simple))
        return DeviceRequest("r", "any", (sorts,), dice.choice([1, 1, 1, 2, 2, 3, ALL]))

    def spec():
        if simple:
            return ClaimSpec(((request(),),))
        requests = tuple(
            tuple(request() for _ in range(dice.choice([1, 1, 2]))) for _ in range(dice.choice([1, 1, 2]))
        )
        return ClaimSpec(requests, (MatchAttribute("d/ring"),) * (dice.random() < 0.4))

    def device(sorts):
        values = ("ring", dice.choice("xy")), ("sort", dice.choice(sorts))
        return Slice("d", 1, tuple(Attribute(name, "string", value) for name, value in values))

    nodes = {f"n{n}": dice.choice(["a", "c", "ac", "abc"]) for n in range(3)}
    hardware = {name: [device(sorts) for _ in range(dice.randint(1, 7))] for name, sorts in nodes.items()}
    taken = {(name, at) for name, own in hardware.items() for at in range(len(own)) if dice.random() < 0.15}
    specs = {f"t{n}": spec() for n in range(dice.randint(1, 4))}
    objects = DeviceObjects(
        FrozenMap(any=DeviceClass("any")),
        FrozenMap({f"ns/{name}": each for name, each in specs.items()}),
        FrozenMap({"ns/held": ResourceClaim(ClaimSpec(), tuple(("d", name, str(at)) for name, at in taken))}),
        tuple(
            ResourceSlice(
                name, "d", name, name, tuple(PublishedDevice(str(at), each) for at, each in enumerate(own))
            )
            for name, own in hardware.items()
        ),
    )
    pods = tuple(Pod("ns", name, PodSpec(), device_claims=(PodClaim("c", template=name),)) for name in specs)
    snapshot = counted(Snapshot(pods=pods, nodes=tuple(map(Node, nodes))), objects, evaluate, claimed=True)
    for node in snapshot.nodes:
        free = {at for at in range(len(hardware[node.name])) if (node.name, at) not in taken}
        yield node, snapshot.pods, specs, hardware[node.name], free


def fits(node, pods):
    return not sum((pod.spec.requests for pod in pods), NOTHING).beyond(node.allocatable)


def all_get_devices(node, pods, specs, devices, free):
    for pod in sorted(pods, key=lambda each: node.devices.turns.get(each.counted.claims, 0)):
        if (given := first_fit(specs[pod.name], devices, free)) is None:
            return False
        free = free - given
    return True


def test_pods_that_fit_by_the_counts_get_their_devices_in_turn_and_one_pod_is_judged_exactly():
    together = 0
    for seed in range(RUNS):
        dice = Random(seed)
        for node, pods, *rest in draw(dice, simple=False):
            for pod in pods:
                assert fits(node, [pod]) == all_get_devices(node, [pod], *rest), seed
            for some in (dice.choices(pods, k=dice.randint(2, 4)) for _ in range(12)):
                together += fits(node, some)
                assert not fits(node, some) or all_get_devices(node, some, *rest), seed
    assert together > RUNS


def test_where_selectors_nest_the_counts_refuse_nothing_that_fits():
    for seed in range(RUNS):
        dice = Random(seed)
        for node, pods, *rest in draw(dice, simple=True):
            for some in (dice.choices(pods, k=dice.randint(2, 4)) for _ in range(12)):
                assert fits(node, some) == all_get_devices(node, some, *rest), seed
