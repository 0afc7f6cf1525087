"""A move must be worth its evictions, and some pods are not moved for any saving."""

import pytest

from provisor.model.pods import Owner
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from provisor.simulate.world import START
from tests.builders import L, node, pod, pods
from tests.policy.disruption.scenes import all_running, cluster, edit, kinds, owner, stays

HOUR = 3600


def loose(*residents, price=0.05):
    """An l at 4 an hour, whose pods fit on an s at 1."""
    return cluster(("l", *residents), owners=owner(eviction_price=price))


def first_eviction(world):
    start = world.now
    assert world.run(24 * HOUR, until=lambda: world.tally.evicted)
    return world.now - start


def test_a_large_saving_is_taken_at_once():
    assert first_eviction(loose(pod("web", 0.5))) < 120


@pytest.mark.parametrize(("count", "hours"), [(1, 2), (2, 11 / 3), (4, 7)])
def test_a_move_waits_until_its_saving_would_pay_for_each_eviction(count, hours):
    # It costs 5 for each pod and 1 for the overlap, and saves 3 an hour.
    world = loose(*pods(count, cpu=0.1), price=5)
    world.run(600)
    assert stays(world).code == "WasteMayPass"
    assert 600 + first_eviction(world) == pytest.approx(hours * HOUR, abs=60)
    world.settle()
    assert kinds(world) == ["s"] and all_running(world)


def test_the_wait_survives_a_restart():
    world = loose(pod("web", 0.5), price=5)
    world.run(HOUR / 2)
    world.crash()
    world.restart()
    assert first_eviction(world) == pytest.approx(1.5 * HOUR, abs=60)


def test_a_load_that_comes_and_goes_is_not_chased():
    world = loose(pod("web", 0.5), price=5)
    for replicas in [1, 0] * 6:
        world.scale(pod("burst", 7), replicas)
        world.run(HOUR / 2)
    assert (world.kubelets.started, world.tally.evicted) == (0, [])


def test_a_pod_with_a_volume_counts_as_four():
    db = pod("db", 0.5, claims=["data"], owner=Owner("StatefulSet", "db"))
    world = cluster(
        ("l", db), ("s", db, pod("full", 1.5, do_not_disrupt=True)), owners=owner(eviction_price=5)
    )
    assert first_eviction(world) == pytest.approx(7 * HOUR, abs=60)


def test_a_pod_that_is_slow_to_start_counts_for_more():
    world = loose(price=5)
    world.objects.timing.start = 130  # which doubles it
    world.scale(pod("jvm", 0.5), 1)
    assert first_eviction(world) == pytest.approx(11 / 3 * HOUR, abs=240)


def test_a_pod_that_has_just_been_moved_counts_twice():
    def time_to_next_move(recent):
        # It saves 4 an hour, which pays for 1.6 + 1 within the hour, and not for 3.2 + 1.
        world = cluster(("l", pod("web", 0.5)), types=[L], owners=owner(eviction_price=1.6))
        edit(world, template=Template(labels=FrozenMap({"release": "2"})))
        assert world.run(300, until=lambda: world.homes[0] not in world.nodes)
        world.run(0 if recent else HOUR + 60)
        world.tally.evicted.clear()
        world.add(node("theirs"))
        return first_eviction(world)

    assert time_to_next_move(recent=False) < 120 < HOUR / 2 < time_to_next_move(recent=True)


def test_on_a_busy_cluster_a_small_saving_waits_far_longer_and_a_short_job_does_not_end_the_wait():
    world = cluster(("l", pod("web", 0.5)), owners=owner(eviction_price=3))
    for _ in range(70):  # It pays back in 80 minutes, and is due after 24 times that.
        world.add(job := pod("job", 0.1, node=world.homes[0], safe_to_evict=True, uid=f"job-{world.now}"))
        world.run(60)
        world.finish([job])
        assert not world.tally.evicted or world.now > START + 31 * HOUR
        world.run(HOUR / 2 - 60)
    assert kinds(world) == ["s"]


def test_an_empty_node_does_not_wait():
    world = loose(price=1000)
    world.run(120)
    assert not world.machines


KEPT = [
    ({"owner": Owner("Job", "migration")}, "RunsToCompletion"),
    ({"owner": Owner("TaskRun", "build"), "restarts": False}, "RunsToCompletion"),
    ({"safe_to_evict": False}, "NotSafeToEvict"),
]


@pytest.mark.parametrize(("traits", "code"), KEPT)
def test_some_pods_are_not_moved_for_a_saving_and_their_node_goes_when_they_end(traits, code):
    world = loose(price=0)
    world.add(kept := pod("kept", 0.5, node=world.homes[0], **traits))
    world.run(6 * HOUR)
    assert (stays(world).code, world.kubelets.started, world.tally.evicted) == (code, 0, [])
    world.finish([kept])
    world.run(120)
    assert not world.machines


@pytest.mark.parametrize("traits", [traits for traits, _ in KEPT])
def test_they_do_not_keep_a_drifted_node(traits):
    world = loose(price=1000)
    world.add(pod("kept", 0.5, node=world.homes[0], **traits))
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    assert first_eviction(world) < 120


def test_a_job_that_says_it_is_safe_to_evict_is_moved():
    world = loose(price=0)
    world.add(pod("batch", 0.5, node=world.homes[0], owner=Owner("Job", "batch"), safe_to_evict=True))
    assert first_eviction(world) < 120
