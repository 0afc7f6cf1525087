from msgspec.structs import replace

from provisor.analysis.shadow import LONGEST_BURST
from provisor.controller.metrics import Metrics
from provisor.controller.shadow import Shadow
from provisor.model import keys
from tests.builders import NOW, M, node, pod, snapshot

_COUNTERS = (
    "planned_machines",
    "planned_cost_per_hour",
    "added_nodes",
    "added_cost_per_hour",
    "unpriced_nodes",
)


def watch(*snapshots):
    metrics = Metrics("shadow")
    shadow = Shadow(metrics)
    for each in snapshots:
        assert shadow.decide(replace(each, dry_run=True)).actions == ()
    return tuple(metrics.registry.get_sample_value(f"provisor_shadow_{name}_total") for name in _COUNTERS)


def theirs(name, kind="m"):
    return node(name, labels={keys.INSTANCE_TYPE: kind})


def test_a_pod_that_stays_pending_is_counted_once():
    waiting = [snapshot(M, pod(cpu=3), now=NOW + late) for late in (0, 5, LONGEST_BURST, 2 * LONGEST_BURST)]
    assert watch(*waiting) == (1, 2, 0, 0, 0)


def test_a_later_pod_shares_the_machine_that_would_have_been_bought():
    assert watch(snapshot(M, pod("a", 3)), snapshot(M, pod("a", 3), pod("b", 1), now=NOW + 5)) == (
        1,
        2,
        0,
        0,
        0,
    )


def test_room_on_nodes_that_the_cluster_added_is_not_free_for_the_plan():
    assert watch(
        snapshot(M, pod("a", 3), pod("b", 3)),
        snapshot(M, theirs("x"), theirs("y"), pod("a", 3, node="x"), pod("b", 3), pod("c", 3), now=NOW + 60),
        snapshot(
            M, theirs("x"), theirs("y"), theirs("z", "unlisted"),
            pod("a", 3, node="x"), pod("b", 3, node="y"), pod("c", 3, node="z"), now=NOW + 120,
        ),
    ) == (3, 6, 3, 4, 1)  # fmt: skip


def test_pods_that_never_wait_for_an_added_node_count_on_both_sides():
    assert watch(
        snapshot(M, pod("a", 3)),
        snapshot(M, theirs("x"), theirs("y"), pod("a", 3, node="x"), pod("b", 3, node="y"), now=NOW + 60),
    ) == (2, 4, 2, 4, 0)
