"""A purchase that helped no pod is not repeated without end. These run over many rounds."""

import pytest

from provisor.model import keys
from provisor.model.catalog import Catalog, Scope
from provisor.model.instances import Failure, FailureKind, LaunchResult
from provisor.model.labels import Taint
from provisor.model.settings import Settings
from provisor.simulate import World
from tests.builders import TYPES, instance_type, pod, provisioner, require

CATALOG = Catalog("test", TYPES)


def launches(world):
    """A view that gains the type of each instance as it starts."""
    started, launch = {}, world.cloud.launch

    def noting(request):
        result = launch(request)
        started.update((each.id, each.instance_type) for each in result.instances)
        return result

    world.cloud.launch = noting
    return started.values()


def is_running(world, name):
    return any(each.name == name and each.phase == "Running" for each in world.pods.values())


def test_a_type_that_is_smaller_than_listed_is_bought_once():
    catalog = Catalog("test", TYPES[:2])
    world = World(catalog, provisioner(), pod(gib=4000 / 1024))
    started = launches(world)
    world.cloud.set_faults(memory_percent=100 * 3900 / 4096)
    world.settle()
    assert is_running(world, "pod")
    assert list(started) == ["s", "m"]
    assert world.cost_per_hour == 2


def test_a_node_that_never_shows_its_device_is_replaced_with_back_off():
    world = World(Catalog("test", (*TYPES, instance_type("g", 8, 32, 9, gpu=1))), provisioner(), pod(gpu=1))
    started = launches(world)
    world.cloud.set_faults(never_devices=True)
    world.run(900)
    assert list(started) == ["g"]
    world.cloud.set_faults(never_devices=False)
    assert world.run(200, until=lambda: not world.machines)
    gone = world.now
    assert world.run(3600, until=lambda: world.machines)
    assert world.now - gone > 60
    world.settle()
    assert is_running(world, "pod")
    assert (list(started), len(world.machines)) == (["g", "g"], 1)


def test_a_provisioner_whose_nodes_never_join_buys_once_an_hour_and_recovers():
    world = World(CATALOG, provisioner(), pod())
    world.cloud.set_faults(never_register=10**6)
    world.run(6 * 3600)
    early = world.kubelets.started
    world.run(6 * 3600)
    assert 4 <= early <= 9 and 4 <= world.kubelets.started - early <= 6
    assert len(world.kubelets.live) <= 1
    world.cloud.set_faults(never_register=0)
    assert world.run(900 + 3600 + 60, until=lambda: is_running(world, "pod"))


def test_a_provisioner_that_cannot_launch_delays_no_other_pod_and_is_passed_over():
    preferred = provisioner("a", weight=100, requirements=[require(keys.ZONE, "In", "a")])
    fallback = provisioner("b", weight=10, requirements=[require(keys.ZONE, "In", "b")])
    world = World(CATALOG, preferred, fallback, pod("first"))
    launch = world.cloud.launch
    outage = LaunchResult(failures=(Failure(FailureKind.UNKNOWN, "InternalError"),))
    world.cloud.launch = lambda request: outage if request.provisioner == "a" else launch(request)
    world.run(10)
    world.add(pod("second", 2, node_selector={keys.ZONE: "b"}))
    assert world.run(45, until=lambda: is_running(world, "second"))
    assert world.run(400, until=lambda: is_running(world, "first"))
    world.settle()
    assert {each.provisioner for each in world.machines.values()} == {"b"}


def test_an_offering_that_was_out_of_stock_is_tried_again_after_a_while():
    world = World(Catalog("test", TYPES[:1]), provisioner(), pod())
    refusal = LaunchResult(failures=(Failure(FailureKind.CAPACITY, "InsufficientCapacity"),))
    launch, answers = world.cloud.launch, [refusal]
    world.cloud.launch = lambda request: answers.pop() if answers else launch(request)
    world.run(170)
    assert not world.machines
    assert world.run(60, until=lambda: is_running(world, "pod"))


@pytest.mark.parametrize("end", ["notice", "node"])
def test_instances_that_end_before_a_listing_shows_it_are_not_bought_without_end(end):
    """As when EC2 cannot use the disk's key: a notice, or the cloud's controller, tells first."""
    world = World(CATALOG, provisioner(startup_taints=[Taint("cni")]), pod())
    world.cloud.set_faults(startup_taint_seconds=600)
    stop = world.now + 900
    while world.now < stop:
        world.run(20)
        for name in list(world.kubelets.live):
            if end == "notice":
                world.cloud.interrupt(name, "Terminating", 60)
            elif name in world.nodes:
                world.delete(world.nodes[name])
    assert 2 <= world.kubelets.started <= 6


def test_a_spot_instance_that_is_reclaimed_as_it_starts_hides_only_its_pool():
    world = World(CATALOG, provisioner(), pod())
    assert world.run(10, until=lambda: world.kubelets.live)
    [(name, first)] = world.kubelets.live.items()
    world.cloud.interrupt(name)
    assert world.run(50, until=lambda: is_running(world, "pod"))
    [second] = world.kubelets.live.values()
    assert second.instance_type == first.instance_type and second.zone != first.zone


@pytest.mark.parametrize("broken", ["device", "zone"])
def test_one_pod_whose_nodes_never_start_does_not_shut_its_provisioner_to_others(broken):
    cards = [instance_type(f"g{n}", 8, 32, 9 + n, gpu=1) for n in range(20)]
    world = World(Catalog("test", (*TYPES, *cards)), provisioner(), pod("old", 2))
    world.settle()
    launch = world.cloud.launch

    def failing(request):
        cut_off = broken == "zone" and request.choices[0].zone == "c"
        world.cloud.set_faults(never_devices=True, never_register=int(cut_off))
        return launch(request)

    world.cloud.launch = failing
    world.add(pod("odd", gpu=1) if broken == "device" else pod("odd", 2, node_selector={keys.ZONE: "c"}))
    world.run(15_000)
    assert world.kubelets.started <= 12
    world.add(pod("new", 2))
    assert world.run(60, until=lambda: is_running(world, "new"))


@pytest.mark.parametrize("kind", [FailureKind.CONFIG, FailureKind.QUOTA])
def test_a_refusal_of_every_offering_in_turn_does_not_outgrow_the_status(kind):
    types = tuple(instance_type(f"t{n}", 2, 4, 1 + n / 1000) for n in range(150))
    world = World(Catalog("test", types), provisioner(), pod())
    calls = []

    def refuse(request):
        calls.append(request)
        scopes = (Scope(each.instance_type, each.zone, each.capacity_type) for each in request.choices)
        return LaunchResult(failures=tuple(Failure(kind, "No", scope=scope) for scope in scopes))

    world.cloud.launch = refuse
    world.run(25)
    assert len(world.objects.provisioners["default"].status.outages) <= 300
    assert sum(len(each.choices) for each in calls) < 450


@pytest.mark.parametrize("steering", [True, False])
def test_a_pod_that_the_scheduler_never_binds_is_not_bought_for_without_end(steering):
    world = World(CATALOG, provisioner(), settings=Settings(steering=steering))
    world.scheduler.has_room = lambda *_: False
    world.add(pod())
    world.run(1500)
    assert world.kubelets.started == 4
    assert not world.kubelets.live
