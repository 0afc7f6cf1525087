from random import Random

import pytest
from msgspec.structs import replace

from provisor.analysis.shadow import LONGEST_BURST
from provisor.api.default_catalog import default_catalog
from provisor.controller.metrics import Metrics
from provisor.controller.shadow import Shadow
from provisor.model import keys
from provisor.model.disruption import DisruptionPolicy, Share
from provisor.model.memo import Memo
from provisor.model.pods import Owner
from provisor.simulate.world import World
from tests.builders import NOW, M, daemon, node, pod, provisioner, require, snapshot

STEADY = DisruptionPolicy(consolidate_after=None)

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


def test_a_node_that_joined_for_another_reason_is_not_counted():
    later = snapshot(M, theirs("x"), theirs("spare"), pod("a", 3, node="x"), now=NOW + 60)
    assert watch(snapshot(M, pod("a", 3)), later) == (1, 2, 1, 2, 0)


def beside_an_active_provisor(seed, change=lambda seen: seen, **spec):
    """Waves of pods. The shadow's window closes at other moments, and it sees new Machines one by one."""
    world, chance, seen = World(default_catalog(), provisioner(**spec), daemon()), Random(seed), []
    world.run(5)
    for second in range(120):
        if second in (2, 3, 6, 20, 21, 70):
            size = {"cpu": chance.choice([0.5, 1, 3]), "gib": chance.choice([1, 6])}
            world.scale(
                pod(f"app{second}", owner=Owner("ReplicaSet", f"app{second}"), **size), chance.randint(9, 50)
            )
        world.run(1)
        now = replace(world.snapshot(), window_closed=chance.random() < 0.5, memo=Memo())
        known = len(seen[-1].machines) if seen else 0
        seen += [replace(now, machines=now.machines[:n]) for n in (known + 1, len(now.machines))]
    return watch(*map(change, seen)), world


@pytest.mark.parametrize(("seed", "spec"), [(1, {}), (2, {}), (3, {"headroom": {"cpu": Share(10, True)}})])
def test_beside_an_active_provisor_it_reports_no_difference(seed, spec):
    (machines, cost, *theirs), world = beside_an_active_provisor(seed, disruption=STEADY, **spec)
    assert [machines, cost, 0] == pytest.approx(theirs)
    assert (machines, cost) == pytest.approx((len(world.machines), world.cost_per_hour))


def test_beside_an_active_provisor_other_settings_do_show():
    on_demand = (provisioner(requirements=[require(keys.CAPACITY_TYPE, "In", keys.ON_DEMAND)]),)

    def dearer(seen):
        return replace(seen, provisioners=(replace(on_demand[0], status=seen.provisioners[0].status),))

    (_, cost, _, paid, _), _ = beside_an_active_provisor(1, dearer, disruption=STEADY)
    assert cost > 2 * paid > 0
