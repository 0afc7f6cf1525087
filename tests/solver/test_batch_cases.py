"""Packing for batch work: shared memory, generic resources, racks, and devices that come in bins."""

import pytest
from msgspec.structs import replace

from provisor.model.catalog import Bins
from provisor.model.plan import Gang
from provisor.model.template import Device, Template, as_launched
from tests.builders import GPU, instance_type, limits, node, pod, pods, problem, provisioner
from tests.solver.checked import attempt, solved

MEGA = 10**6
CARD, CORE, GENERIC = "huawei.com/Ascend910", "huawei.com/npu-core", "example.com/gpu"
NOTHING_FOR_SALE = provisioner(limits=limits(nodes=0))
EIGHT_CARDS = instance_type("npu", 64, 256, 10, other={CARD: 8})


def sized(megabytes, gpus=0):
    return {"memory": megabytes * MEGA, GENERIC: gpus}


def test_memory_that_pods_share_is_charged_once_per_node():
    kind = instance_type("worker", 5, 0, 1, other=sized(2000, 1))
    spouts = pods(2, "spout", cpu=0.1, other=sized(20, 1))
    bolts = [
        pods(2, name, cpu=0.1, other=sized(20), shared_memory={name: size * MEGA})
        for name, size in [("b1", 500), ("b2", 700), ("b3", 500)]
    ]
    outcome = solved(kind, spouts, bolts)
    assert len(outcome.machines) == 2
    assert sum(machine.requests["cpu"] for machine in outcome.machines) == 800
    assert sum(machine.requests["memory"] for machine in outcome.machines) == 1860 * MEGA


def test_shared_memory_lets_a_smaller_machine_do():
    assert solved(pods(4, cpu=0.1, shared_memory={"model": 3 * 2**30})).types == ["s"]


def storm_topology():
    counts = [("spout", 1, 0), ("b1", 2, 0), ("b2", 2, 1), ("b3", 2, 2)]
    return [pods(count, name, cpu=0.5, other=sized(500, gpus)) for name, count, gpus in counts]


def test_generic_resources_are_packed_without_fragments():
    outcome = solved(instance_type("worker", 1.5, 0, 1, other=sized(1500, 2)), storm_topology())
    assert len(outcome.machines) == 3
    assert outcome.homes["b2-0"] == outcome.homes["b2-1"]


def test_the_same_pods_fit_exactly_three_existing_nodes():
    hosts = [node(name, 1.5, 0, other=sized(1500, 2)) for name in "xyz"]
    outcome = solved(NOTHING_FOR_SALE, hosts, storm_topology())
    assert outcome.homes["b2-0"] == outcome.homes["b2-1"]


def test_a_gang_keeps_to_the_plain_rack_and_a_later_one_spills_onto_the_gpu_rack():
    racks = [
        node(f"{rack}-{n}", 47, 0, other=sized(226_200, gpus), labels={"rack": rack})
        for rack, gpus in [("r001", 1), ("r000", 0)]
        for n in range(40)
    ]
    work = {"cpu": 0.88, "other": sized(800)}
    first = pods(1600, "s", **work)
    one_rack = Gang("s", tuple(each.uid for each in first), "rack")
    homes = solved(NOTHING_FOR_SALE, racks, first, gangs=[one_rack]).homes
    assert {home[:4] for home in homes.values()} == {"r000"}

    running = [pod(name, node=home, **work) for name, home in homes.items()]
    second = [*pods(1600, "t", **work), *pods(40, "t-gpu", cpu=0.88, other=sized(800, 1))]
    wherever = Gang("t", tuple(each.uid for each in second), "rack", topology_required=False)
    assert len(solved(NOTHING_FOR_SALE, racks, running, second, gangs=[wherever]).homes) == 1640


def test_work_without_accelerators_keeps_off_their_nodes_while_it_can():
    hosts = [node("a-gpu", gpu=1), node("b-plain"), node("c-gpu", gpu=1)]
    assert set(solved(hosts, pods(4)).homes.values()) == {"b-plain"}
    assert solved(hosts, pods(12)).machines == ()


def asking(resource, *sizes, **fields):
    return [pod(f"p{index}", other={resource: size}, **fields) for index, size in enumerate(sizes)]


def test_cards_in_rings_fill_two_nodes():
    assert solved(EIGHT_CARDS, asking(CARD, 4, 4, 2, 2, 2, 1, 1)).types == ["npu", "npu"]


@pytest.mark.parametrize(("taken", "size"), [((2, 1), 1), ((1,), 2)])
def test_a_ring_with_room_takes_the_pod(taken, size):
    running = [pod(f"old-{n}", other={CARD: cards}, node="node") for n, cards in enumerate(taken)]
    assert solved(EIGHT_CARDS, node(other={CARD: 8}), running, asking(CARD, size)).homes == {"p0": "node"}


def test_two_free_cards_in_different_rings_do_not_hold_a_pair():
    rings = instance_type("rings", 8, 16, 1, other={GENERIC: 8}, bins={GENERIC: Bins(4)})
    running = pods(2, "old", other={GENERIC: 3}, node="node")
    question = problem(rings, node(other={GENERIC: 8}), running, asking(GENERIC, 2))
    assert solved(replace(question, hosts=(replace(question.hosts[0], bins=rings.bins),))).types == ["rings"]


def test_requests_that_fit_only_largest_first_are_bound_in_that_order():
    outcome = solved(node(other={CARD: 8}), asking(CARD, 1, 2, 4))
    assert [each.pod.spec.requests[CARD] for each in outcome.plan.placements] == [4, 2, 1]


@pytest.mark.parametrize("size", [3, 5, 6, 7])
def test_a_size_that_no_ring_gives_is_refused(size):
    outcome = attempt(EIGHT_CARDS, node(other={CARD: 8}), asking(CARD, size))
    assert outcome.machines == ()
    assert CARD in outcome.unplaced["p0"]


def test_slices_are_cut_from_one_chip_and_larger_requests_take_whole_chips():
    chips = instance_type("310p", 32, 64, 5, other={CORE: 16})
    assert solved(chips, asking(CORE, 16, 8, 4, 2, 1, 1)).types == ["310p"] * 2
    assert list(attempt(chips, asking(CORE, 3, 12, 4)).unplaced) == ["p0", "p1"]


def test_a_count_that_suffices_is_not_enough_when_no_bin_has_room():
    rings = instance_type("rings", 8, 16, 1, other={GENERIC: 8}, bins={GENERIC: Bins(4)})
    assert solved(rings, asking(GENERIC, 3, 3, 2)).types == ["rings"] * 2


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (4,)])
def test_a_time_sliced_gpu_counts_as_its_slices(sizes):
    sliced = as_launched(instance_type("g", 8, 16, 5, gpu=1), Template(devices=(Device(GPU, GPU, 4),)))
    assert solved(sliced, asking(GPU, *sizes)).types == ["g"]
