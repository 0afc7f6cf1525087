"""Caps on spot through moves, and what interruptions teach."""

import pytest

from provisor.model import keys
from provisor.model.pods import Owner
from provisor.model.spot import SpotCaps
from provisor.policy.state import Cluster, spot
from tests.builders import pod
from tests.policy.disruption.scenes import all_running, edit
from tests.policy.test_prepaid import HOUR, WEB, sold_as, world_of
from tests.solver.markets import sold

SEVENTY = SpotCaps(share=70)


def test_the_share_holds_through_a_day_of_consolidation():
    world = world_of(sold(), replicas=10, spot=SEVENTY)
    world.run(24 * HOUR)
    assert sold_as(world) == {"on-demand": 3, "spot": 7} and not world.tally.evicted


def test_the_last_replica_ends_up_on_demand():
    world = world_of(sold(), replicas=10, spot=SEVENTY)
    world.scale(WEB, 1)
    world.settle()
    assert sold_as(world) == {"on-demand": 1} and all_running(world) and len(world.tally.evicted) <= 1


def test_no_on_demand_node_is_merged_away_if_spot_would_then_be_above_its_share():
    world = world_of(sold(), spot=SpotCaps(share=50))
    for name in "ab":
        world.scale(pod(name, 1), 1)
        world.scale(pod(f"filler-{name}", 3), 1)
        world.run(120)
    assert sold_as(world) == {"on-demand": 1, "spot": 1}
    for name in "ab":
        world.scale(pod(f"filler-{name}", 3), 0)
    world.run(24 * HOUR)
    assert sold_as(world) == {"on-demand": 1} and world.kubelets.started == 2


@pytest.mark.parametrize(
    ("caps", "expected"),
    [(SEVENTY, {"on-demand": 3, "spot": 7}), (SpotCaps(pool_share=40), {"on-demand": 2, "spot": 8})],
)
def test_a_new_cap_replaces_as_few_nodes_as_it_must(caps, expected):
    world = world_of(sold(), sold("n", spot=0.5), replicas=10)
    edit(world, spot=caps)
    world.run(24 * HOUR)
    assert sold_as(world) == expected and len(world.tally.evicted) == (3 if caps == SEVENTY else 6)


def test_no_job_is_failed_for_a_cap():
    world = world_of(sold())
    world.scale(pod("job", 4, owner=Owner("Job", "job")), 1, "Job")
    world.run(120)
    edit(world, spot=SEVENTY)
    world.run(HOUR)
    (reason,) = world.decision.stays.values()
    assert not world.tally.evicted and reason.code == "RunsToCompletion" and "more spot" in reason.message


def rates(world):
    snapshot = world.snapshot()
    return spot.learned_rates(Cluster(snapshot), snapshot.catalogs["default"])


def test_an_interruption_is_counted_once_across_restarts_and_is_forgotten_in_days():
    world = world_of(sold(on_demand=0), replicas=2)
    world.run(5 * HOUR)
    world.cloud.interrupt(min(world.kubelets.live))
    for _ in range(10):
        world.run(11)
        world.crash()
    world.run(60)
    (record,) = world.objects.provisioners["default"].status.interruptions
    assert record.count == 1 and record.machine_hours == pytest.approx(8.75, abs=0.1)
    assert rates(world) == {("m", "a"): 0.053}
    world.run(24 * HOUR)
    assert 0 < rates(world)["m", "a"] < 0.01
    world.run(48 * HOUR)
    assert not rates(world)


def test_a_pool_that_has_just_taken_a_machine_back_is_not_asked_for_its_replacement():
    world = world_of(sold(), sold("n", spot=0.5), replicas=1)
    world.cloud.interrupt(min(world.kubelets.live))
    world.run(200)
    assert [each.instance_type for each in world.kubelets.live.values()] == ["n"]


def test_a_pool_that_is_often_interrupted_is_left_for_on_demand():
    world = world_of(sold(spot=0.9), replicas=8)
    world.cloud.set_faults(interruptions_per_hour=1)
    for name in list(world.kubelets.live):
        world.cloud.interrupt(name)
    world.run(12 * HOUR)
    assert sold_as(world) == {keys.ON_DEMAND: 8} and world.kubelets.started == 16


@pytest.mark.parametrize(("replicas", "share"), [(1, 50), (9, 70)])
def test_a_load_that_comes_and_goes_does_not_take_a_steady_one_to_spot_and_back(replicas, share):
    world = world_of(sold(), replicas=replicas, spot=SpotCaps(share))
    burst = pod("burst", 4, node_selector={keys.CAPACITY_TYPE: keys.ON_DEMAND})
    for count in (1, 0) * 12:
        world.scale(burst, count)
        world.run(HOUR)
    assert len(world.tally.evicted) <= 2
    world.scale(burst, 1)
    world.run(3 * HOUR)
    assert sold_as(world)["spot"] == (replicas + 1) * share // 100
