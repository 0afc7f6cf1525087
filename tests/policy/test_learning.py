"""A purchase that helped no pod is not repeated without end. These run over many rounds."""

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.instances import Failure, FailureKind, LaunchResult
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


def test_p4_a_type_that_is_smaller_than_listed_is_bought_once():
    catalog = Catalog("test", TYPES[:2])
    world = World(catalog, provisioner(), pod(gib=4000 / 1024))
    started = launches(world)
    world.cloud.set_faults(memory_percent=100 * 3900 / 4096)
    world.settle()
    assert is_running(world, "pod")
    assert list(started) == ["s", "m"]
    assert world.cost_per_hour == 2


def test_p11_a_node_that_never_shows_its_device_is_replaced_with_back_off():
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


def test_a_provisioner_whose_nodes_never_join_all_but_stops_buying():
    world = World(CATALOG, provisioner(), pod())
    world.cloud.set_faults(never_register=10**6)
    world.run(86_400)
    first_day = world.kubelets.started
    world.run(86_400)
    assert 2 <= first_day <= 12
    assert world.kubelets.started - first_day <= 2
    assert len(world.kubelets.live) <= 1


def test_p12_a_provisioner_that_cannot_launch_delays_no_other_pod_and_is_passed_over():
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
