"""The operator takes over from the first release, in the middle of whatever that was doing.

`stored.json` is what the first release had stored at one moment. It is a record, and is never regenerated.
"""

import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from provisor.api import groups, machines, provisioners
from provisor.api.catalogs import read_catalog
from provisor.api.store import Store
from provisor.cloud.fake import Record
from provisor.cloud.fake.store import MemoryStore
from provisor.model.groups import GroupPhase
from provisor.model.machines import Phase
from provisor.model.pods import Pod
from provisor.simulate import World

STORED = json.loads((Path(__file__).parent / "stored.json").read_text())
# The Machines that the first release had begun to remove, or to replace.
GOING = {
    item["metadata"]["name"]
    for item in STORED["items"]
    if item["kind"] == "Machine"
    and (
        "deletionTimestamp" in item["metadata"]
        or item["status"].get("disruption", {}).get("step") in ("Planned", "Draining")
    )
}


def stored(kind):
    return {item["metadata"]["name"]: item for item in STORED["items"] if item["kind"] == kind}


@pytest.fixture(scope="module")
def read():
    store = Store()
    for item in STORED["items"]:
        if item["kind"] != "FakeInstance":
            store.put(store.read((item["apiVersion"].rpartition("/")[0], item["kind"]), item))
    return store.snapshot()


def resumed(read):
    """An in-memory cluster that holds the stored objects, with an operator that has just started."""
    cloud = MemoryStore()
    cloud.add([msgspec.convert(item["spec"], Record) for item in stored("FakeInstance").values()])
    declared = read.provisioners, read.daemons, read.groups, read.queues, read.nodes
    world = World(read_catalog(STORED["catalog"]), *declared, now=STORED["now"], instances=cloud)
    objects = world.objects
    for machine in read.machines:
        objects.store(world.machines, machine)
    replicas = [pod for pod in read.pods if pod.owner.kind == "ReplicaSet" and pod.deleted is None]
    counts = Counter(pod.owner.name for pod in replicas)
    for pod in replicas:
        world.scale(Pod(pod.namespace, pod.owner.name, pod.spec, pod.labels), counts[pod.owner.name])
    for pod in read.pods:
        objects.store_pod(pod)
        if pod.deleted is not None:
            world.clock.at(pod.deleted, lambda uid=pod.uid: objects.end_pod(uid))
    return world


def lost(before, after, path=""):
    """The paths of the stored values that a new write would drop or change."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [each for key in before for each in lost(before[key], after.get(key), f"{path}.{key}")]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return [each for pair in zip(before, after, strict=True) for each in lost(*pair, f"{path}[]")]
    return [] if before == after else [path]


def test_the_record_has_every_phase_and_moves_under_way(read):
    assert {machine.status.phase for machine in read.machines} == set(Phase)
    steps = {machine.status.disruption.step for machine in read.machines if machine.status.disruption}
    assert steps == {"Planned", "Draining", "Replacement"}
    assert any(pod.reserved_for and not pod.node for pod in read.pods)
    assert any(each.status.outages for each in read.provisioners)
    assert any(each.status.observed for each in read.provisioners)


def test_every_stored_field_is_read_and_would_be_written_back(read):
    assert not read.unreadable
    assert not [each.problem for each in (*read.provisioners, *read.groups, *read.queues) if each.problem]
    written = {
        "Machine": {each.name: machines.write_machine(each) for each in read.machines},
        "Provisioner": {
            each.name: provisioners.write_provisioner(each)
            | {"status": provisioners.write_provisioner_status(each.status)}
            for each in read.provisioners
        },
        "PodGroup": {each.name: groups.owned(each) for each in read.groups},
        "Queue": {each.name: groups.owned(each) for each in read.queues},
    }
    for kind, bodies in written.items():
        for name, item in stored(kind).items():
            for part in ("spec", "status") if kind in ("Machine", "Provisioner") else ("status",):
                assert not lost(item[part], json.loads(json.dumps(bodies[name][part]))), (kind, name, part)


@pytest.mark.parametrize("downtime", [0, 40])
def test_what_was_under_way_is_finished_and_no_other_node_is_replaced(read, downtime):
    world = resumed(read)
    if downtime:
        world.downtime = downtime
        world.crash()
    world.run(3600)
    assert set(world.machines) == set(stored("Machine")) - GOING
    assert all(machine.status.phase == Phase.READY for machine in world.machines.values())
    instances = {machine.name: machine.status.instance_id for machine in world.machines.values()}
    assert sorted(instances.values()) == sorted(world.kubelets.live) == sorted(world.nodes)
    for machine in read.machines:
        assert machine.name in GOING or machine.status.instance_id in ("", instances[machine.name])
    # Of the two Pending Machines, the cloud had already started one.
    assert world.kubelets.started == len(stored("FakeInstance")) + 1
    assert all(pod.ready for pod in world.pods.values())
    assert workloads(world.pods.values()) == workloads(read.pods)
    going = {machine.status.node for machine in read.machines if machine.name in GOING}
    assert {pod.node for pod in world.tally.evicted} <= going and not world.tally.forced
    assert world.objects.groups["default/train"].status.phase == GroupPhase.RUNNING


def workloads(pods):
    return Counter(pod.owner.name for pod in pods if pod.deleted is None and not pod.tied_to_node)


def test_what_the_first_release_learned_is_still_used(read):
    world = resumed(read)
    world.run(1)
    learned = {each.name: each.status for each in read.provisioners}
    for name, provisioner in world.objects.provisioners.items():
        assert provisioner.status.observed == learned[name].observed
        assert set(provisioner.status.outages) >= set(learned[name].outages)
    # By the catalog an m would hold this pod, and by what was observed only an l does.
    web = next(pod for pod in read.pods if pod.owner.name == "web")
    large = replace(web.spec, requests=web.spec.requests + {"memory": int(7.8 * 2**30)})
    world.scale(Pod("default", "large", large), 1)
    world.run(5)
    (bought,) = (each for name, each in world.machines.items() if name not in stored("Machine"))
    assert {choice.instance_type for choice in bought.choices} == {"l"}


@pytest.mark.parametrize(
    ("message", "cures"),
    [
        ("it runs image v1, and new machines get v2", ("image v1 v2",)),
        ("it does not meet the requirement a In [b, c] of Provisioner x", ("requirement a In [b, c]",)),
        ("replacing it with s saves 3 per hour", ()),
    ],
)
def test_a_replacement_of_the_first_release_still_knows_the_mismatch_that_it_was_bought_for(message, cures):
    body = next(iter(stored("Machine").values()))
    record = {
        "reason": "Drifted",
        "step": "Replacement",
        "since": "2027-01-15T10:00:00Z",
        "replaced": ["s/spot"],
    }
    status = body["status"] | {"disruption": record | {"message": message}}
    assert machines.read_machine(body | {"status": status}).status.disruption.cures == cures
