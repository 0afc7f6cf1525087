"""What is kept between decisions never changes an answer."""

import gc
import random

import pytest
from msgspec.structs import replace

from provisor.model.catalog import Catalog
from provisor.policy.decide import decide
from provisor.policy.state import node_index, pod_index
from provisor.simulate import World
from provisor.solver import hosts
from tests.builders import TYPES, instance_type, pod, pods, provisioner
from tests.invariants.story import Story


def node_of(each):
    return each.node


def edited(pods, draw, serial):
    """As a cache changes, and now and then as none would."""
    pods, at = list(pods), draw.randrange(len(pods))
    match draw.choice(["add", "add", "remove", "bind", "bind", "again", "swap", "twin"]):
        case "add":
            pods.append(replace(pods[at], uid=f"new-{serial}"))
        case "remove":
            del pods[at]
        case "bind":
            pods[at] = replace(pods[at], node=draw.choice(["", *"abcdef"]))
        case "again":
            pods.append(pods.pop(at))
        case "swap" if serial % 9 == 0:
            pods[0], pods[at] = pods[at], pods[0]
        case "twin" if serial % 31 == 0:
            return (*pods, pods[at])
    return tuple({each.uid: each for each in pods}.values())


@pytest.mark.parametrize("size", [40, 700])
def test_an_index_that_follows_changes_is_the_one_made_afresh(size):
    draw = random.Random(size)
    pods = tuple(replace(pod(), uid=str(n), node=draw.choice("abcdef")) for n in range(size))
    followed = 0
    for serial in range(0, 1500, 3):
        before = pod_index.index_of(pods)
        groups, uids = dict(before.grouped(node_of)), dict(before.by_uid)
        for step in range(draw.randint(1, 3)):
            pods = edited(pods, draw, serial + step)
        index, afresh = pod_index.index_of(pods), pod_index.PodIndex(pods)
        assert index.grouped(node_of) == afresh.grouped(node_of)
        assert list(index.by_uid.items()) == list(afresh.by_uid.items())
        gone = uids.keys() - afresh.by_uid.keys()
        assert not any(uid in index.by_uid or index.by_uid.get(uid) for uid in gone)
        assert (before.grouped(node_of), dict(before.by_uid)) == (groups, uids)
        followed += any(each is groups.get(name) for name, each in index.grouped(node_of).items())
    assert followed > 250


@pytest.mark.parametrize("seed", range(12))
def test_each_decision_of_a_story_is_the_one_made_with_nothing_kept(seed, monkeypatch):
    monkeypatch.setattr(pod_index, "_FEWEST", 0)
    monkeypatch.setattr(pod_index, "_AMENDED_SHARE", 2)
    compared = []

    def compare(snapshot, decision):
        with monkeypatch.context() as patch:
            patch.setattr(pod_index, "index_of", pod_index.PodIndex)
            patch.setattr(node_index, "index_of", node_index.NodeIndex)
            patch.setattr(hosts, "_latest", [hosts.HostTable(())])
            assert decide(snapshot) == decision
        compared.append(decision)

    story = Story(seed)
    story.world.hooks.decided = compare
    story.tell(lambda: None)
    assert len(compared) > 5


def test_a_quiet_node_keeps_no_old_catalog_alive():
    # With enough pods that each index is made from the last.
    world = World(Catalog("test", TYPES), provisioner(), pods(60, cpu=0.01, gib=0.01))
    for hour in range(1, 7):
        world.cloud.set_catalog(Catalog("test", (*TYPES, instance_type("of this hour", 1, 1, 100 + hour))))
        world.run(900)
        world.add(pod(f"job-{hour}", 8, do_not_disrupt=True))
        world.run(2700)
    gc.collect()
    dear = (each.by_name.get("of this hour") for each in gc.get_objects() if isinstance(each, Catalog))
    assert len(world.nodes) == 7 and len({each for each in dear if each}) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_decision_leaves_nothing_large_to_the_collector(seed):
    told = Story(seed)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        told.tell(lambda: None)
        gc.collect()
        left = {type(each).__name__ for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not left & {"Cluster", "Market", "Listing", "Encoding"}
