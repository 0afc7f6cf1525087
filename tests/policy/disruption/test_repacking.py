"""What a cluster could cost, and where the saving comes from."""

from msgspec.structs import replace

from provisor.analysis.repack import repack
from provisor.model import keys
from provisor.model.catalog import Offering
from provisor.model.labels import NodeTerm
from provisor.model.pods import Owner
from tests.builders import (
    M,
    S,
    instance_type,
    limits,
    node,
    pod,
    pods,
    provisioner,
    require,
    running,
    snapshot,
)


def theirs(name, kind="m", **labels):
    return node(name, labels={keys.INSTANCE_TYPE: kind, **labels})


def test_the_saving_is_split_into_packing_types_and_spot():
    lean = instance_type("lean", 4, 8, 1.5)
    lean = replace(lean, offerings=(*lean.offerings, Offering("a", keys.SPOT, 0.5)))
    nodes = [(theirs(name), pod(name, 2, node=name)) for name in "wxyz"]
    result = repack(snapshot(nodes, M, lean))
    assert (result.cost_now, result.packing, result.types, result.spot) == (8, 4, 1, 2)
    assert (result.cost_after, result.lower_bound) == (1, 1)
    assert (len(result.removed), len(result.machines), len(result.moves)) == (4, 2, 4)


def test_a_node_that_the_packing_would_buy_again_stays_with_its_pods():
    result = repack(
        snapshot(theirs("full"), theirs("thin"), pods(3, node="full"), pod("one", node="thin"), M)
    )
    assert [(each.pod.name, each.source, each.target) for each in result.moves] == [("one", "thin", "full")]
    assert ([each.name for each in result.removed], result.machines, result.cost_after) == (["thin"], (), 2)


def test_a_cluster_that_cannot_be_bettered_has_no_moves():
    result = repack(snapshot(theirs("full"), pods(4, node="full")))
    assert (result.cost_after, result.moves, result.removed) == (result.cost_now, (), ())


def test_nodes_that_cannot_go_are_kept_with_a_reason_and_their_room_is_used():
    result = repack(
        snapshot(
            [theirs("guarded"), pod("precious", node="guarded", do_not_disrupt=True)],
            [theirs("unknown", "mystery"), pod("stranger", 4, node="unknown")],
            [theirs("special", disk="ssd"), pod("picky", 4, node="special", node_selector={"disk": "ssd"})],
            [theirs("thin"), pod("bare", node="thin", owner=None)],
        )
    )
    assert {each.name: each.reason.code for each in result.kept} == {
        "guarded": "DoNotDisrupt",
        "special": "NoRoom",
        "unknown": "Unpriced",
    }
    assert (result.cost_now, result.cost_after) == (6, 4)
    assert [(each.pod.name, each.target) for each in result.moves] == [("bare", "guarded")]
    assert len(result.notes) == 2


def test_nodes_that_go_no_longer_count_against_the_limits():
    owner = provisioner(limits=limits(nodes=1))
    result = repack(snapshot(owner, running("default-1", M, owner=owner), pod(node="default-1"), S, M))
    assert result.cost_after == 1
    assert result.moves[0].target == result.machines[0].name != "default-1"


def test_daemon_pods_take_room_on_new_machines_though_the_dump_lacks_their_daemon_set():
    pinned = (NodeTerm(fields=(require("metadata.name", "In", "big"),)),)
    agent = pod("agent", 0.5, node="big", owner=Owner("DaemonSet", "agent"), node_terms=pinned)
    result = repack(snapshot(theirs("big", "l"), agent, pod("web", 1.9, node="big")))
    assert [each.choices[0].instance_type for each in result.machines] == ["m"]
    assert "DaemonSets" in result.notes[0]


def test_a_gang_stays_though_the_dump_lacks_its_pod_group():
    result = repack(snapshot(theirs("big", "l"), pod(node="big", group="train")))
    assert [each.reason.code for each in result.kept] == ["RunningGang"]


def test_a_node_whose_pod_would_not_be_moved_for_a_saving_is_kept():
    residents = pod("job", node="a", restarts=False), pod("session", node="b", safe_to_evict=False)
    result = repack(snapshot(theirs("a"), theirs("b"), residents))
    assert [each.reason.code for each in result.kept] == ["RunsToCompletion", "NotSafeToEvict"]
