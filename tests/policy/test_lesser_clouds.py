"""A cloud that names an instance late, starts part of a gang, and does not say that it is sold out."""

from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import DeletePod, Terminate
from provisor.model.catalog import Catalog, Scope
from provisor.model.instances import InstanceState
from provisor.model.labels import Taint
from provisor.model.machines import Phase
from provisor.model.outcomes import Setback, Tried
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.simulate import World
from tests.builders import (
    NOW,
    TYPES,
    actions,
    events,
    node,
    pod,
    provisioner,
    running,
    snapshot,
    with_status,
    written,
)
from tests.policy.gangs.stories import gang
from tests.policy.test_registration import launched, registered

SOLD_OUT = Reason("WaitingForInfrastructure", "no server is free")


def unnamed(age=0, **fields):
    machine, _, instance = launched()
    machine = with_status(machine, provider_id="", launched_at=NOW - age)
    return machine, replace(instance, provider_id="", **fields)


def lesser_world(*things):
    """Provider ids come 20 s after the Node, and a launch takes what there is."""
    world = World(Catalog("test", TYPES), provisioner(), *things)
    launch, instances = world.cloud.launch, world.cloud.instances

    def shown(instance):
        record = world.cloud.record(instance.id)
        named = record.ready_at is not None and world.now >= record.ready_at + 20
        return instance if named else replace(instance, provider_id="", waits_for=SOLD_OUT)

    def launch_some(request):
        result = launch(replace(request, min_count=1))
        return replace(result, instances=tuple(map(shown, result.instances)))

    world.cloud.launch, world.cloud.instances = launch_some, lambda: list(map(shown, instances()))
    return world


def test_a_node_that_joins_before_its_provider_id_is_known_is_waited_for_and_not_bought_again():
    world = lesser_world(pod(cpu=3))
    world.settle()
    (machine,) = world.machines.values()
    assert (
        machine.status.phase == Phase.READY and machine.status.reason is None and world.kubelets.started == 1
    )
    assert [each.node for each in world.pods.values()] == [machine.status.node]


def test_a_provider_id_that_is_learned_after_the_deadline_saves_a_machine_whose_node_is_there():
    machine, _ = unnamed(age=5000)
    _, joined, instance = launched()
    after = written(decide(snapshot(machine, joined, instance)), machine)
    assert after.status.provider_id == joined.provider_id and after.deleted is None


def test_a_deleted_machine_learns_its_provider_id_first_so_that_its_node_is_drained():
    machine, _ = unnamed()
    _, joined, instance = launched()
    decision = decide(snapshot(replace(machine, deleted=NOW), joined, instance))
    assert written(decision, machine).status.provider_id and not actions(decision, Terminate)


def test_an_instance_that_ended_without_a_provider_id_is_not_that_of_a_node_without_one():
    _, instance = unnamed(state=InstanceState.TERMINATED)
    bare = node(labels={keys.PROVISIONER: "default"})
    assert written(decide(snapshot(bare, instance)), bare).deleted is None


def test_a_machine_shows_what_the_cloud_says_it_waits_for():
    machine, instance = unnamed(waits_for=SOLD_OUT)
    assert written(decide(snapshot(machine, instance)), machine).status.reason == SOLD_OUT


def test_a_shortage_that_is_only_a_timeout_hides_the_type_with_its_cause_and_another_is_bought():
    world = lesser_world()
    world.cloud.set_faults(never_register=1)
    world.add(pod(cpu=3))
    assert world.run(1100, until=lambda: all(each.node for each in world.pods.values()))
    outages = world.objects.provisioners["default"].status.outages
    assert any(each.scope == Scope("m") and SOLD_OUT.message in each.reason for each in outages)
    assert [each.instance_type for each in world.kubelets.live.values()] == ["l"]


def test_a_machine_that_timed_out_in_a_pause_blames_no_offering():
    def hidden(**fields):
        machine, instance = unnamed(age=1000, waits_for=SOLD_OUT, **fields)
        decision = decide(snapshot(machine, instance))
        assert written(decision, machine).status.reason.code == Code.REGISTRATION_TIMEOUT
        return Code.UNAVAILABLE in [code for _, code in events(decision)]

    assert hidden() and not hidden(paused=True)


def test_half_a_gang_never_starts_and_its_machines_are_given_back():
    world = lesser_world()
    world.cloud.set_faults(stock=(Stock(limit=2),))
    world.add(gang(size=4, each=7))
    assert world.run(60, until=lambda: len(world.kubelets.live) == 2)
    assert world.run(1200, until=lambda: not world.kubelets.live or any(e.node for e in world.pods.values()))
    assert not any(each.node for each in world.pods.values())
    world.cloud.set_faults(stock=())
    assert world.run(7200, until=lambda: all(each.node for each in world.pods.values()))


def test_a_gang_shows_what_the_cloud_says_its_machines_wait_for():
    world = lesser_world()
    world.cloud.set_faults(never_register=1)
    world.add(gang(size=2, each=7))
    world.run(120)
    (job,) = world.objects.groups.values()
    assert job.status.reason.message == f"it waits for its machines to be ready: {SOLD_OUT.message}"


def test_a_machine_that_stays_for_its_records_leaves_the_next_node_of_its_server_alone():
    machine, next_node, instance = running(deleted=NOW)
    setback = Setback(Tried.PURCHASE, "default/web", NOW, "its pods did not stay")
    machine = with_status(machine, phase=Phase.TERMINATING, setbacks=(setback,))
    ended = replace(instance, state=InstanceState.TERMINATED)
    for _ in range(2):
        machine = written(decide(snapshot(machine, ended)), machine)
    assert keys.FINALIZER in machine.finalizers
    next_node, web = replace(next_node, labels=FrozenMap(), finalizers=()), pod(node=next_node.name)
    decision = decide(snapshot(machine, ended, next_node, web))
    assert written(decision, next_node) == next_node and not actions(decision, DeletePod)


def test_a_node_is_not_ready_for_pods_until_cluster_api_has_lifted_its_taint():
    machine, joined, instance = registered()
    joined = replace(joined, taints=(Taint("node.cluster.x-k8s.io/uninitialized"),))
    after = written(decide(snapshot(machine, joined, instance)), machine)
    assert after.status.reason.code == Code.STARTUP_TAINT
