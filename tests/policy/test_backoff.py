"""Whatever was bought in vain is tried again after a growing wait, and nothing else waits with it."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import UpdateMachine, UpdateNode, UpdateProvisioner
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.labels import Taint, Toleration
from provisor.model.machines import Phase
from provisor.model.outcomes import Tried
from provisor.model.pods import Owner
from provisor.model.settings import Settings
from provisor.simulate import World
from tests.builders import TYPES, M, instance_type, pod, provisioner, resources, spread
from tests.policy.disruption.scenes import all_running, edit, kinds, owner
from tests.policy.gangs.stories import gang, runs, told

HOUR = 3600
CATALOG = Catalog("test", TYPES)


def refusing_world(*things, **settings):
    """Its scheduler binds no pod of the workload `odd`, for a cause that provisor cannot see."""
    world = World(CATALOG, *(things or [provisioner()]), settings=Settings(**settings))
    has_room = world.scheduler.has_room
    world.scheduler.has_room = lambda pod, *rest: not pod.name.startswith("odd") and has_room(pod, *rest)
    return world


def launch_times(world, seconds):
    times = []
    world.run(seconds, until=lambda: times.extend([world.now] * (world.kubelets.started - len(times))))
    return times


def backoffs(world):
    return [each for owner in world.objects.provisioners.values() for each in owner.status.backoffs]


@pytest.mark.parametrize("steering", [True, False])
def test_the_waits_grow_to_an_hour_with_a_warning(steering):
    world = refusing_world(steering=steering)
    world.scale(pod("odd"), 1)
    times = launch_times(world, 4 * HOUR)
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert gaps == sorted(gaps) and gaps[0] < 200 and HOUR < gaps[-1] < HOUR + 200
    warned = {(each.ref.kind, each.reason.code) for each in world.tally.events if each.warning}
    assert warned >= {("Pod", "BackingOff"), ("Pod", "GaveUp"), ("Provisioner", "GaveUp")}


@pytest.mark.parametrize("lost", ["the operator", "the pod", "the Provisioner's status"])
def test_the_record_survives(lost):
    world = refusing_world(steering=False)
    world.scale(pod("odd"), 1)
    if lost == "the Provisioner's status":
        world.hooks.refuse = lambda request: "denied" if isinstance(request, UpdateProvisioner) else None
    for _ in range(12):
        world.run(200)
        if lost == "the operator":
            world.crash()
        elif lost == "the pod":
            world.delete(list(world.pods.values()))
    assert 4 <= world.kubelets.started <= 5


def test_the_wait_holds_for_every_provisioner_and_for_no_other_workload():
    world = refusing_world(provisioner("a"), provisioner("b"))
    world.scale(pod("odd"), 1)
    world.run(1500)
    assert (world.kubelets.started, len(world.machines)) == (4, 0)
    world.scale(pod("web"), 1)
    assert world.run(60, until=lambda: any(each.ready for each in world.pods.values()))


def test_unlike_pods_of_one_controller_do_not_wait_for_each_other():
    world = refusing_world()
    world.add(pod("odd", owner=Owner("RayCluster", "ray")))
    world.run(1500)
    world.add(pod("worker", 3, owner=Owner("RayCluster", "ray")))
    assert world.run(60, until=lambda: world.pods["default/worker"].ready)


def test_more_failing_workloads_than_a_status_holds_share_one_record(monkeypatch):
    monkeypatch.setattr("provisor.policy.machines.outcomes._MOST_BACKOFFS", 3)
    world = refusing_world()
    for index in range(8):
        world.scale(pod(f"odd{index}", 1.5), 1)
    assert len(set(launch_times(world, HOUR))) <= 8
    assert len(backoffs(world)) == 4
    world.add(pod("web", 8))
    assert world.run(60, until=lambda: world.pods["default/web"].ready)


def test_a_pod_runs_once_an_outage_of_the_scheduler_is_over_and_the_record_wears_away():
    world = World(CATALOG, provisioner())
    world.scale(pod("web"), 1)
    world.run(0)
    world.set_faults(scheduler_down=True)
    world.run(660)
    world.set_faults(scheduler_down=False)
    assert world.run(600, until=lambda: all_running(world))
    [before] = backoffs(world)
    world.run(400)
    world.changed()
    world.run(1)
    assert (before.tried, before.failures, backoffs(world)[0].failures) == (Tried.PURCHASE, 3, 1)
    world.run(3 * HOUR)
    world.changed()
    world.run(1)
    assert not backoffs(world)


def test_a_node_is_kept_for_a_pod_whose_volume_is_being_made():
    world = World(CATALOG, provisioner())
    world.set_faults(volume_seconds=500)
    world.scale(pod("db", claims=["data"]), 1)
    assert world.run(600, until=lambda: all_running(world))
    assert world.kubelets.started == 1 and not backoffs(world)


def test_a_gang_whose_machines_never_join_backs_off_and_starts_in_the_end():
    world = World(CATALOG, provisioner(), gang(size=2, each=3))
    world.set_faults(never_join=["s", "m", "l"])
    world.run(6 * HOUR)
    assert world.kubelets.started <= 2 * 11
    world.set_faults(never_join=[])
    assert runs(world, within=HOUR + 1200)


def test_only_the_family_whose_nodes_never_join_waits():
    bad = [instance_type(f"bad{n}", 2, 4, 1.5 + n, labels={"family": "bad"}) for n in range(3)]
    world = World(Catalog("test", (*bad, replace(M, name="good"))), provisioner())
    world.set_faults(never_join=[each.name for each in bad])
    world.scale(pod("picky", node_selector={"family": "bad"}), 1)
    for round_ in range(8):
        world.run(HOUR + 400)
        world.add(pod(f"plain{round_}", 3))
        assert world.run(60, until=lambda name=f"default/plain{round_}": world.pods[name].ready)
        outages = world.objects.provisioners["default"].status.outages
        assert all(each.until <= world.now + HOUR for each in outages if not each.soft)


def test_a_pod_gets_past_the_cheap_types_that_never_join():
    world = World(CATALOG, provisioner())
    world.set_faults(never_join=["s", "m"])
    world.scale(pod("web"), 1)
    assert world.run(2000, until=lambda: all_running(world))
    assert world.kubelets.started == 3


def test_a_provisioner_whose_nodes_never_join_is_passed_over_for_one_that_works():
    world = World(CATALOG, provisioner("first", weight=10), provisioner("second"))
    world.cloud.set_faults(never_register=1)
    world.scale(pod("web"), 1)
    assert world.run(1000, until=lambda: all_running(world))
    assert [each.provisioner for each in world.machines.values()] == ["second"]


def spot_world(**policy):
    size = resources(4, 8, 0, 110)
    offerings = Offering("a", keys.SPOT, 0.6), Offering("a", keys.ON_DEMAND, 2)
    return World(Catalog("test", (InstanceType("m", size, size, offerings),)), owner(**policy))


def on_spot(world):
    return [name for name, each in world.kubelets.live.items() if each.capacity_type == keys.SPOT]


def test_an_offering_that_keeps_interrupting_is_avoided_for_longer_each_time():
    world, waits = spot_world(), []
    world.scale(pod("web", 3), 1)
    for _ in range(3):
        assert world.run(
            HOUR, until=lambda: on_spot(world) == list(world.kubelets.live) and all_running(world)
        )
        world.run(100)
        world.cloud.interrupt(on_spot(world)[0])
        began = world.now
        world.run(300)
        assert world.run(3 * HOUR, until=lambda: on_spot(world))
        waits.append(round((world.now - began) / 60))
    assert waits == [10, 30, 90]


def test_an_avoided_offering_is_still_bought_for_a_pod_that_can_have_no_other():
    world = spot_world()
    world.scale(pod("thrifty", 3, node_selector={keys.CAPACITY_TYPE: keys.SPOT}), 1)
    world.run(100)
    world.cloud.interrupt(on_spot(world)[0])
    world.run(15)
    world.scale(pod("web", 3), 1)
    world.run(200)
    assert all_running(world)
    assert sorted(each.capacity_type for each in world.kubelets.live.values()) == [keys.ON_DEMAND, keys.SPOT]


@pytest.mark.parametrize("phase", [Phase.LAUNCHED, Phase.REGISTERED, Phase.RESERVED, Phase.READY])
def test_an_unused_machine_whose_node_cannot_be_written_is_not_paid_for_without_end(phase):
    world = World(CATALOG, provisioner())
    world.scale(pod("web"), 1)
    assert world.run(100, until=lambda: world.machines)
    [name] = world.machines

    def refuse(request):
        phases = list(Phase)
        reached = name in world.machines and phases.index(world.machines[name].status.phase) >= phases.index(
            phase
        )
        return "denied by a policy" if isinstance(request, UpdateNode) and reached else None

    world.hooks.refuse = refuse
    world.scale(pod("web"), 0)
    assert world.run(1800, until=lambda: world.kubelets.started and not kinds(world))
    assert "WriteFailed" in dict(told(world)).values()
    world.hooks.refuse = lambda request: None
    assert world.run(60, until=lambda: not (world.machines or world.nodes))


def test_a_reservation_is_not_lifted_and_put_back_while_its_machine_cannot_be_written():
    world, written = World(CATALOG, provisioner()), []
    world.scale(pod("web"), 1)
    assert world.run(300, until=lambda: any(each.status.registered_at for each in world.machines.values()))
    world.hooks.refuse = lambda request: "denied" if isinstance(request, UpdateMachine) else None
    world.hooks.answered = lambda request: written.append(type(request)) is None
    world.run(120)
    assert all_running(world) and written.count(UpdateNode) <= 2
    world.hooks.refuse = lambda request: None
    assert world.run(400, until=lambda: not any(each.taints for each in world.nodes.values()))


def test_a_node_that_joined_while_the_operator_was_down_is_not_given_up():
    world = World(CATALOG, provisioner())
    world.scale(pod("web"), 1)
    world.run(5)
    world.downtime = HOUR
    world.crash()
    assert world.run(HOUR + 30, until=lambda: all_running(world))
    assert world.kubelets.started == 1


@pytest.mark.parametrize("consolidate_after", [0, 60])
@pytest.mark.parametrize("spreads", [[], [spread(keys.ZONE, {"app": "ci"})]])
def test_short_pods_that_come_as_their_nodes_go_are_never_held_back(spreads, consolidate_after):
    world, draw = World(CATALOG, owner(consolidate_after=consolidate_after)), random.Random(1)
    for index in range(80):
        world.add(pod(f"job-{index}", 1.5, owner=None, labels={"app": "ci"}, spreads=spreads))
        world.cloud.set_faults(fail_terminations=2)  # so that Machines take a while to go
        world.run(draw.choice([0, 5, 40, 100]))
        world.finish(each for each in world.pods.values() if each.ready and draw.random() < 0.7)
        world.run(draw.choice([0, 1, 61]))
    assert world.kubelets.started > 20 and not backoffs(world)


def test_a_node_that_is_a_little_too_small_for_its_last_replica_has_still_helped():
    world = World(CATALOG, provisioner())
    world.set_faults(shortfall={"": resources(0.1)})
    world.scale(pod("web"), 8)
    assert world.run(100, until=lambda: all_running(world))
    assert not backoffs(world)


def stop(world, name):
    world.cloud.stop(name)


def delete_node(world, name):
    world.delete(world.nodes[name])


def break_node(world, name):
    world.cloud.break_node(name)


def cordon_and_drain(world, name):
    world.objects.store(world.nodes, replace(world.nodes[name], unschedulable=True))
    world.delete(world.objects.pods_on(name))


def taint_and_drain(world, name):
    world.objects.store(
        world.nodes, replace(world.nodes[name], taints=(Taint("theirs", effect="NoExecute"),))
    )
    world.delete(world.objects.pods_on(name))


@pytest.mark.parametrize("consolidate_after", [0, 60])
@pytest.mark.parametrize("lose", [stop, delete_node, break_node, cordon_and_drain, taint_and_drain])
def test_nodes_that_are_all_lost_soon_after_their_pod_binds_are_bought_ever_more_rarely(
    lose, consolidate_after
):
    world, lost = World(CATALOG, owner(consolidate_after=consolidate_after)), set()
    world.scale(pod("web"), 1)
    end = world.now + 3 * HOUR

    def fresh_node():
        return next((each.node for each in world.pods.values() if each.ready and each.node not in lost), None)

    while world.run(end - world.now, until=fresh_node) and world.now < end - 20:
        lost.add(name := fresh_node())
        world.run(20)
        lose(world, name)
    assert 4 <= world.kubelets.started <= 10
    world.run(2.5 * HOUR)
    assert all_running(world) and len(world.kubelets.live) == 1


def test_no_pod_waits_on_the_spare_room_of_a_type_that_never_joins():
    bad = instance_type("bad", 8, 16, 9, labels={"family": "bad"})
    world = World(Catalog("test", (bad, M)), provisioner())
    world.set_faults(never_join=["bad"])
    world.scale(pod("picky", 0.5, node_selector={"family": "bad"}), 1)
    world.run(1000)
    assert world.run(HOUR, until=lambda: kinds(world) == ["bad"])
    world.add(pod("web", 3))
    assert world.run(60, until=lambda: world.pods["default/web"].ready)


def test_short_pods_whose_room_others_take_are_not_blamed():
    world = World(CATALOG, provisioner())
    for index in range(5):
        world.add(pod(f"job{index}", 2))
        assert world.run(100, until=lambda: any(not node.ready for node in world.nodes.values()))
        world.add(pod(f"intruder{index}", 0.5, tolerations=[Toleration(operator="Exists")]))
        assert world.run(100, until=lambda: all_running(world))
        world.delete(list(world.pods.values()))
        world.settle()
    assert not backoffs(world)


def test_the_runs_of_a_cron_job_share_one_record():
    world = refusing_world()
    for minute in range(29_000_000, 29_000_060, 5):
        world.delete(list(world.pods.values()))
        world.add(pod(f"odd-{minute}", owner=Owner("Job", f"nightly-{minute}")))
        world.run(300)
    (record,) = backoffs(world)
    assert record.until - record.since == HOUR and world.kubelets.started < 12


def test_an_edit_of_the_provisioner_ends_the_wait():
    world = World(CATALOG, owner(consolidate_after=HOUR))
    world.scale(pod("web"), 1)
    for _ in range(4):
        assert world.run(HOUR, until=lambda: all_running(world) and world.pods)
        world.run(5)
        cordon_and_drain(world, next(each.node for each in world.pods.values()))
        world.run(5)
    assert world.run(HOUR, until=lambda: all_running(world))
    world.run(5)
    cordon_and_drain(world, next(each.node for each in world.pods.values()))
    world.run(100)
    assert backoffs(world)[0].until > world.now + 600
    edit(world, weight=1)
    world.run(5)
    assert [each.failures for each in backoffs(world)] == [0]


def test_the_room_for_a_stateful_pod_that_is_slow_to_end_is_bought_once():
    world = World(CATALOG, owner(consolidate_after=0, budgets=()))
    world.objects.timing.stop = 200
    world.scale(pod("db", 3, grace_period=300), 1, "StatefulSet")
    assert world.run(100, until=lambda: all_running(world))
    world.delete(list(world.machines.values()))
    world.run(600)
    assert all_running(world) and world.kubelets.started == 2


def test_forced_expiry_buys_ever_more_rarely_for_successors_that_never_use_it():
    world = World(CATALOG, owner(expire_after=100, termination_grace=45, consolidate_after=0, budgets=()))
    world.set_faults(resized={"web": resources(0.2)})
    world.scale(pod("web", 3), 1)
    world.run(3 * HOUR)
    assert all_running(world) and world.kubelets.started <= 20
