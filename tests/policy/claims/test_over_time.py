"""Claims on the in-memory cluster: machines start, learn, and go."""

import json

import pytest
from msgspec.structs import replace

from provisor.api.catalogs import read_catalog
from provisor.api.files import load
from provisor.api.pods import read_pod
from provisor.api.provisioners import read_valid_provisioner
from provisor.api.slices import SliceSpec
from provisor.api.store import Store
from provisor.model.groups import PodGroup, PreemptionPolicy, Queue
from provisor.model.machines import Phase
from provisor.model.reasons import Code
from provisor.model.resources import CLAIM
from provisor.model.values import FrozenMap
from provisor.policy.state import Cluster
from provisor.simulate.replay import Setup, replay
from provisor.simulate.trace import read_trace
from provisor.simulate.world import World
from tests import builders, claims
from tests.claims import (
    COMMON,
    DEVICES,
    DRIVER,
    MIXED,
    PLAIN,
    L,
    M,
    S,
    cards,
    catalog,
    claim,
    device_class,
    devices,
    instance_type,
    own,
    provisioner,
    resource_slice,
    shared,
    template,
)

GPU = "nvidia.com/gpu"


def objects(*bodies):
    store = Store()
    for body in bodies:
        store.put(store.read(("resource.k8s.io", body["kind"]), body))
    return store.device_objects


def world(*bodies, types=(), **spec):
    return World(
        read_catalog(catalog(*types)), read_valid_provisioner(provisioner(**spec)), objects(*COMMON, *bodies)
    )


def pod(name, asked, **fields):
    return read_pod(json.dumps(claims.pod(name, asked, **fields)).encode())


def types(w):
    return sorted(each.instance_type for each in w.kubelets.live.values())


def waiting(w):
    return sorted(each.name for each in w.pods.values() if not each.node)


def told(w, code):
    return [each.reason.message for each in w.tally.events if each.reason.code == code]


def published(*listed):
    return tuple(SliceSpec.model_validate(each).to_model() for each in listed)


def test_v6_a_node_is_waited_for_until_its_slices_come():
    w = world()
    w.cloud.set_faults(device_seconds=120)
    w.add([pod(f"p{n}", own("any")) for n in range(5)])
    w.run(140)
    assert {each.status.phase for each in w.machines.values()} == {Phase.REGISTERED}
    assert all(f"ResourceSlices of {DRIVER}" in each.status.reason.message for each in w.machines.values())
    assert not any(each.reserved_for for each in w.pods.values())
    w.settle()
    assert (types(w), w.kubelets.started, waiting(w)) == (["m", "s"], 2, [])
    stored = [(*e.requests, *e.status.capacity, *e.status.allocatable) for e in w.machines.values()]
    assert not [
        name
        for names in (*stored, *(e.allocatable for e in w.nodes.values()))
        for name in names
        if name.startswith(CLAIM)
    ]
    w.delete(list(w.pods.values()))
    w.settle()
    assert not w.machines and not w.objects.devices.slices


def test_v6_holds_for_a_claim_that_either_of_two_drivers_could_meet():
    other = instance_type("other", 5, {"driver": "other.example.com"})
    w = world(device_class("gpu", "true"), types=[S, other])
    w.cloud.set_faults(device_seconds=120)
    w.add(pod("p", own("any")))
    w.settle()
    assert (types(w), w.kubelets.started, waiting(w)) == (["s"], 1, [])


def test_v7_the_last_pod_on_a_large_machine_is_moved_to_a_small_one():
    w = world()
    w.scale(pod("web", own("any")), 4)
    w.settle()
    assert types(w) == ["m"]
    w.scale(pod("web", own("any")), 1)
    w.run(4 * 3600)
    assert (types(w), waiting(w), w.kubelets.started) == (["s"], [], 2)


@pytest.mark.parametrize("sharers", [1, 2])
def test_v7_a_pod_stays_whose_successor_could_not_have_its_claim_elsewhere(sharers):
    w = world(claim("one"))
    w.scale(pod("web", shared("one")), sharers)
    w.scale(pod("other", own("any")), 3)
    w.settle()
    w.scale(pod("other", own("any")), 0)
    w.run(4 * 3600)
    assert (types(w), w.tally.evicted) == (["m"], [])
    assert "ResourceClaim default/one" in next(iter(w.decision.stays.values())).message


def test_a_move_counts_on_no_device_that_a_less_choosy_pod_has_taken():
    w = world(resource_slice("theirs", 80, 24), types=[MIXED])
    w.add(builders.node("theirs", cpu=32), pod("first", own("any")))
    w.settle()
    w.scale(pod("big", own("large")), 1)
    w.run(4 * 3600)
    assert (types(w), w.tally.evicted, waiting(w)) == (["mixed"], [], [])


def test_a_move_evicts_the_choosiest_pod_first():
    w = world(types=[MIXED])
    w.scale(pod("any", own("any"), cpu="4"), 1)
    w.scale(pod("big", own("large")), 1)
    w.settle()
    w.add(builders.node("theirs", cpu=32), objects(resource_slice("theirs", 80, 24)))
    w.run(4 * 3600)
    assert (types(w), waiting(w), w.kubelets.started) == ([], [], 1)


@pytest.mark.parametrize(("group", "there"), [(None, False), ("job", False), ("job", True)])
def test_s6_the_choosiest_pod_is_let_in_first(group, there):
    w = world(*[resource_slice("theirs", 80, 24)] * there, types=[MIXED])
    w.add([builders.node("theirs", cpu=32)] * there, [PodGroup("default", "job", min_member=2)] * bool(group))
    w.add(pod("a", own("any"), cpu="4", group=group), pod("b", own("large"), group=group))
    assert w.run(60, until=lambda: not waiting(w))
    assert w.kubelets.started == (not there)


def test_s6_every_pod_of_a_shared_claim_waits_for_a_choosier_one():
    w = world(claim("one"), types=[MIXED])
    w.add([pod(f"a{n}", shared("one")) for n in range(2)], pod("b", own("large")))
    assert w.run(60, until=lambda: not waiting(w)) and w.kubelets.started == 1


def test_s6_a_single_pod_waits_for_a_gangs_choosier_one():
    w = world(types=[MIXED])
    w.add(PodGroup("default", "job", min_member=1), pod("b", own("large"), group="job"), pod("a", own("any")))
    assert w.run(60, until=lambda: not waiting(w)) and w.kubelets.started == 1


def test_a_queue_shows_its_devices_and_comes_to_rest():
    w = world()
    w.add(Queue("ml"), PodGroup("default", "job", min_member=2, queue="ml"))
    w.add(pod("a", own("any"), group="job"), pod("b", own("large"), group="job"))
    w.settle()
    assert dict(w.objects.queues["ml"].status.allocated) == {"cpu": 2000, "pods": 2, DEVICES: 2}


def test_a_queue_is_still_charged_for_pods_whose_template_has_gone():
    w = world(template("gone"))
    w.add(Queue("ml", capability=FrozenMap({DEVICES: 2})))
    for name in ("gone", "any"):
        w.add(PodGroup("default", name, min_member=2, queue="ml"))
        w.add([pod(f"{name}-{n}", own(name), group=name) for n in range(2)])
        w.run(200)
    w.objects.devices = replace(w.objects.devices, templates=objects(*COMMON).templates)
    w.add(pod("single", own("any")))
    w.run(300)
    assert (types(w), waiting(w)) == (["s"] * 3, ["any-0", "any-1"])


def test_a_queue_reclaims_devices_for_its_gang():
    w = world(types=[M], limits={DEVICES: "4"})
    share = {"deserved": FrozenMap({DEVICES: 2})}
    w.add(Queue("a", **share), Queue("b", preemption=PreemptionPolicy(reclaim=True, min_runtime=0), **share))
    for name in ("one", "two"):
        w.add(PodGroup("default", name, min_member=2, queue="a"))
        w.add([pod(f"{name}-{n}", own("any"), group=name) for n in range(2)])
    w.settle()
    w.add(PodGroup("default", "late", min_member=2, queue="b"))
    w.add([pod(f"late-{n}", own("any"), group="late") for n in range(2)])
    assert w.run(900, until=lambda: not waiting(w))
    assert (len(w.pods), types(w)) == (4, ["m"])


def test_the_first_node_corrects_every_type_with_its_card_and_buying_stops():
    larger = instance_type("xl", 30, cards(8, 80), cpu=64)
    w = world(types=[S, L, larger])
    w.set_faults(slices={"l": published(cards(8, 39)), "xl": published(cards(8, 39))})
    w.add(pod("big", own("large")))
    w.run(12 * 3600)
    assert (w.kubelets.started, types(w), waiting(w)) == (1, [], ["big"])
    assert "memory 39Gi on a device of gpu.example.com, where 80Gi" in told(w, Code.SLICES_DIFFER)[0]
    assert "no offering has devices" in told(w, Code.NO_FIT)[-1]
    w.set_faults(slices={})
    assert w.run(13 * 3600, until=lambda: not waiting(w))


def test_pods_that_a_smaller_node_has_no_device_for_get_another():
    w = world(types=[M])
    w.set_faults(slices={"m": published(cards(3, 24))})
    w.add([pod(f"p{n}", own("any")) for n in range(4)])
    w.run(600)
    assert (waiting(w), w.kubelets.started) == ([], 2)


def test_no_machine_is_bought_for_the_identity_of_another_nodes_device():
    by_uuid = template("that", devices(1, f"device.attributes['{DRIVER}'].?uuid.orValue('') == 'GPU-1'"))
    w = world(by_uuid, types=[S])
    w.set_faults(slices={"s": published(cards(1, 24, uuid="GPU-1"))})
    w.add(pod("first", own("any")))
    w.settle()
    w.add(pod("second", own("that")))
    w.settle()
    assert (w.kubelets.started, waiting(w)) == (1, ["second"])


def test_a_driver_that_never_publishes_costs_little_and_holds_up_no_other_pod():
    both = [
        instance_type(name, price, {"driver": "gpu.nvidia.com"}, **{GPU: "1"})
        for name, price in (("a", 1), ("b", 2))
    ]
    w = world(device_class("gpu", "device.driver == 'gpu.nvidia.com'"), types=both)
    w.set_faults(slices={"a": (), "b": ()})
    w.add(pod("claims", own("any")))
    w.run(1200)
    w.add(pod("plugin", [], limits={GPU: "1"}))
    w.run(120)
    assert (types(w), waiting(w), w.kubelets.started) == (["a"], ["claims"], 2)
    w.run(6 * 3600)
    assert w.kubelets.started <= 7
    w.set_faults(slices={})
    assert w.run(2 * 3600, until=lambda: not waiting(w))


def test_a_node_that_was_bought_for_its_plugin_says_nothing_of_a_driver_that_it_lacks():
    w = world(types=[instance_type("both", 1, {"driver": "gpu.nvidia.com"}, **{GPU: "1"})])
    w.set_faults(slices={"both": published({"driver": "network.example.com"})})
    w.add(pod("plugin", [], limits={GPU: "1"}))
    w.settle()
    assert (waiting(w), told(w, Code.SLICES_DIFFER)) == ([], [])


def test_an_extended_resource_that_a_class_backs_is_waited_for_in_slices():
    backing = device_class("gpu", extendedResourceName=GPU)
    w = world(
        backing, types=[instance_type("two", 1, **{GPU: "2"})], devices=[{"resource": GPU, "driver": DRIVER}]
    )
    w.cloud.set_faults(device_seconds=120)
    w.add([pod(f"p{n}", [], limits={GPU: "1"}) for n in range(2)], pod("claims", own("any")))
    w.settle()
    assert (types(w), w.kubelets.started, waiting(w)) == (["two"] * 2, 2, [])
    assert not any(each.allocatable[GPU] for each in w.nodes.values())


def test_a_pod_that_the_scheduler_never_tries_is_told_what_is_missing():
    w = world()
    w.run(60)
    w.set_faults(scheduler_down=True)
    w.add(pod("bad", own("absent")))
    w.run(60)
    assert "ResourceClaimTemplate absent does not exist" in told(w, Code.BLOCKED)[0]


def test_a_pod_keeps_its_shape_as_other_claims_come_and_go():
    w = world(template("all", devices("All")))
    w.add(pod("a", own("any")))
    w.run(0.5)

    def seen():
        cluster = Cluster(w.snapshot())
        return cluster.pods["default/a"].spec, cluster.shape_of(cluster.pods["default/a"])

    spec, shape = seen()
    w.add(pod("b", own("all")))
    assert seen()[0] != spec and seen()[1] == shape


def test_a_trace_asks_for_devices_by_class(tmp_path):
    trace, files = tmp_path / "trace.csv", tmp_path / "setup.json"
    trace.write_text(
        "cpu_milli,memory_mib,creation_time,deletion_time,num_gpu,device_class,replicas\n1000,1,0,3600,1,gpu,5\n"
    )
    files.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [catalog(PLAIN, S, M, L), *COMMON]})
    )
    loaded = load([files])
    run = replay(
        read_trace(trace),
        replace(Setup(loaded.catalog, loaded.snapshot.provisioners), devices=loaded.devices),
    )
    assert (
        not run.notices
        and run.provisor.machine_starts == 2
        and run.provisor.bill == pytest.approx(4.6, abs=0.1)
    )
