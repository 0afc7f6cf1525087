"""Reading groups and queues of every kind, and storing what was decided about them."""

import copy
import json
from fractions import Fraction

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from provisor.api import groups
from provisor.api.foreign.provisioning_requests import CLASSES
from provisor.cli.main import app
from provisor.model.groups import (
    GroupPhase,
    GroupStatus,
    Preemption,
    PreemptionPolicy,
    QueueStatus,
    Source,
    Victim,
)
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from tests.api import samples
from tests.api.samples import manifest
from tests.api.test_store import snapshot
from tests.builders import NOW, resources

ATOMIC = next(name for name, buys in CLASSES.items() if buys)


def body(source, kind="PodGroup", name="job", annotations=None, status=None, **spec):
    meta = {"uid": "u1", "annotations": annotations or {}}
    return manifest(kind, name, source.value, meta, spec=spec, **({"status": status} if status else {}))


def request(count=2, **spec):
    sets = [{"podTemplateRef": {"name": "worker"}, "count": count}]
    return body(
        Source.REQUEST, "ProvisioningRequest", **{"provisioningClassName": ATOMIC, "podSets": sets, **spec}
    )


def read(manifest):
    return groups.READERS[manifest["apiVersion"].partition("/")[0], manifest["kind"]](manifest)


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = dict(target) if isinstance(target, dict) else {}
    return {
        key: merged(target.get(key), value) if key in patch else value
        for key, value in (target | patch).items()
        if value is not None
    }


def stored(manifest, status):
    before = read(manifest)
    for patch in groups.patches(before, replace(before, status=status)):
        manifest = merged(manifest, json.loads(json.dumps(patch.body)))
    return manifest


def test_every_field_of_a_pod_group_is_read():
    group = read(
        body(
            Source.PROVISOR,
            minMember=4,
            minTaskMember={"chief": 1},
            minResources={"cpu": "1500m"},
            queue="ml",
            topology={"key": "rack", "mode": "Preferred"},
        )
    )
    assert (group.key, group.min_member, group.min_roles, group.min_resources) == (
        "default/job",
        4,
        {"chief": 1},
        {"cpu": 1500},
    )
    assert (group.queue, group.topology_key, group.topology_required, group.problem) == (
        "ml",
        "rack",
        False,
        "",
    )


def test_every_field_of_a_queue_is_read():
    spec = {
        "parent": "ml",
        "capability": {"nvidia.com/gpu": 0},
        "deserved": {"cpu": 8},
        "deservedPercent": 12.5,
        "userLimitFactor": 1.15,
    }
    queue = read(
        body(Source.PROVISOR, "Queue", minimumUserLimitPercent=25, maxStartingGroups=3, weight=2, **spec)
    )
    assert (queue.parent, queue.capability, queue.deserved) == ("ml", {"nvidia.com/gpu": 0}, {"cpu": 8000})
    assert (queue.deserved_percent, queue.user_limit_factor) == (Fraction(25, 2), Fraction(23, 20))
    assert (queue.min_user_percent, queue.max_starting, queue.weight) == (25, 3, 2)
    assert read(body(Source.PROVISOR, "Queue", userLimitFactor=-1)).user_limit_factor is None


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (body(Source.PROVISOR, minMember=-1), "spec.minMember: -1 is negative"),
        (body(Source.PROVISOR, minMembers=2), "did you mean minMember?"),
        (body(Source.PROVISOR, minResources={"cpu": "lots"}), "spec.minResources"),
        (body(Source.PROVISOR, minResources={"cpu": "-1"}), "spec.minResources"),
        (body(Source.VOLCANO, minTaskMember={"ps": -2}), "spec.minTaskMember.ps: -2 is negative"),
        (
            body(Source.VOLCANO, networkTopology={"highestTierAllowed": 1}),
            "annotation provisor.dev/topology-key",
        ),
        (body(Source.COSCHEDULING, annotations={"provisor.dev/topology-key": "a b"}), "not a valid key"),
        (body(Source.PROVISOR, "Queue", capability=["cpu"]), "spec.capability"),
        (body(Source.PROVISOR, "Queue", userLimitFactor=float("nan")), "spec.userLimitFactor"),
        (body(Source.VOLCANO, "Queue", weight="heavy"), "spec.weight"),
        (request(10**9), "at most 20000"),
        (request(parameters={"ValidUntilSeconds": "soon"}), "ValidUntilSeconds"),
    ],
)
def test_a_bad_spec_becomes_the_object_s_problem(bad, cause):
    assert cause in read(bad).problem


def test_volcano_s_group_is_read_as_its_job_controller_writes_it():
    quota = {
        "cpu": "4",
        "requests.cpu": "4",
        "limits.memory": "1Gi",
        "count/pods": "2",
        "pods": "2",
        "nvidia.com/gpu": "2",
    }
    group = read(
        body(
            Source.VOLCANO,
            minMember=2,
            minResources=quota,
            subGroupPolicy=[{}],
            later=1,
            status={"phase": "Inqueue"},
        )
    )
    assert (group.min_resources, group.status.phase, group.problem) == (resources(4, gpu=2), "Inqueue", "")
    assert "subGroupPolicy is not modelled" in group.ignored[0]


def test_annotations_give_another_project_s_group_a_queue_and_a_topology():
    ours = {"provisor.dev/topology-key": "rack", "provisor.dev/queue": "ml"}
    group = read(body(Source.COSCHEDULING, annotations=ours))
    assert (group.queue, group.topology_key, group.topology_required) == ("ml", "rack", True)
    assert not read(body(Source.VOLCANO, annotations=ours, networkTopology={"mode": "hard"})).problem


def test_volcano_s_queue():
    spec = {
        "parent": "root",
        "capability": {"cpu": 0, "memory": "1Gi"},
        "deserved": {"cpu": 1},
        "guarantee": {"resource": {"cpu": 2}},
    }
    queue = read(
        body(Source.VOLCANO, "Queue", status={"state": "Closing", "reservation": {}}, priority=3, **spec)
    )
    assert (queue.parent, queue.capability, queue.deserved) == ("", resources(gib=1), resources(2))
    assert queue.closed and queue.priority == 3 and "lent" in queue.ignored[0]


BUSY = GroupStatus(
    GroupPhase.INQUEUE,
    Reason("NoRoom", "full"),
    NOW + 0.123456,
    NOW + 1,
    NOW + 2,
    NOW + 3,
    NOW + 4,
    NOW + 5,
    2,
    "a",
    3,
    4,
    5,
)


@pytest.mark.parametrize(
    "manifest", [body(each) for each in list(Source)[:-1]] + [request()], ids=list(Source)
)
def test_a_status_reads_back_as_it_was_stored_and_fields_can_be_cleared(manifest):
    manifest = stored(manifest, BUSY)
    assert read(manifest).status == BUSY
    for phase in (GroupPhase.RUNNING, GroupPhase.COMPLETED):
        plain = GroupStatus(phase, Reason(phase.value, "so"), NOW)
        assert read(stored(manifest, plain)).status == plain


def test_a_copy_of_a_group_does_not_inherit_its_record_and_a_broken_record_is_dropped():
    copied = copy.deepcopy(stored(body(Source.COSCHEDULING), BUSY))
    copied["metadata"]["uid"] = "u2"
    assert read(copied).status == GroupStatus()
    assert (
        read(body(Source.COSCHEDULING, annotations={"provisor.dev/status": "{oops"})).status == GroupStatus()
    )


def test_a_queue_s_status_reads_back():
    manifest = stored(
        body(Source.PROVISOR, "Queue"),
        first := QueueStatus("a cycle", "Closed", resources(1, 2), 1, 2, 3, NOW),
    )
    assert read(manifest).status == first
    assert (
        read(stored(manifest, second := QueueStatus("", "Open", resources(1), changed_at=NOW))).status
        == second
    )


def test_a_request_shows_the_conditions_that_kueue_tests():
    def true(phase):
        conditions = stored(request(), replace(BUSY, phase=phase))["status"]["conditions"]
        return {each["type"] for each in conditions if each["status"] == "True"} - {"Accepted"}

    assert [true(GroupPhase(each)) for each in ("Inqueue", "Running", "Completed", "Failed")] == [
        set(),
        {"Provisioned"},
        {"Provisioned", "BookingExpired"},
        {"Failed"},
    ]


def test_a_provisioned_request_tells_kueue_the_values_of_its_uniform_labels():
    status = replace(BUSY, phase=GroupPhase.RUNNING, uniform=FrozenMap({"topology.kubernetes.io/zone": "b"}))
    manifest = stored(request(), status)
    assert manifest["status"]["provisioningClassDetails"]["topology.kubernetes.io/zone"] == "b"
    assert read(manifest).status == status


def test_a_large_booking_is_split_to_fit_the_request_s_details():
    status = replace(
        BUSY, booked=(FrozenMap({f"ip-10-0-{n}.ec2.internal": 2 for n in range(5000)}), FrozenMap())
    )
    manifest = stored(request(), status)
    assert max(map(len, manifest["status"]["provisioningClassDetails"].values())) <= 32768
    assert read(manifest).status == status and read(stored(manifest, BUSY)).status == BUSY


def test_classes_and_templates_are_looked_up_and_requests_of_other_classes_are_left_alone():
    high = manifest("PriorityClass", "high", "scheduling.k8s.io/v1", value=7)
    template = manifest("PodTemplate", "worker", template={"spec": samples.pod(cpu="3")["spec"]})
    theirs = request(provisioningClassName="example.com") | {"metadata": {"name": "theirs"}}
    view = snapshot(
        high,
        template,
        request(),
        theirs,
        body(Source.PROVISOR, priorityClassName="high"),
        body(Source.PROVISOR, name="other", priorityClassName="gone"),
    )
    job, other, asked = view.groups
    assert (job.priority, other.priority, view.unreadable) == (7, None, ()) and "gone" in other.ignored[0]
    assert [pod.spec.requests["cpu"] for pod in asked.stand_ins()[0]] == [3000, 3000]


def test_plan_reports_each_group_and_buys_only_for_whole_admitted_ones(tmp_path):
    def job(name, count, source=Source.PROVISOR, **spec):
        joined = {"annotations": {"scheduling.k8s.io/group-name": name}}
        group = body(source, name=name, **{"minMember": count, "minResources": {"cpu": 4 * count}, **spec})
        return [group, *(samples.pod(f"{name}-{n}", "4", joined) for n in range(count))]

    jobs = [
        *job("z", 3),
        *job("y", 3),
        *job("x", 1, Source.VOLCANO),
        *job("huge", 9),
        *job("bad", 1, minMember=-1),
        job("absent", 1)[1],
    ]
    path = samples.save(tmp_path, samples.catalog(), samples.provisioner(limits={"cpu": "20"}), *jobs)
    result = CliRunner().invoke(app, ["plan", str(path), "-o", "json"])
    plan = json.loads(result.stdout)
    assert {each["group"][8:]: each["admitted"] for each in plan["groups"]} == {
        "z": True,
        "y": True,
        "x": False,
        "huge": False,
        "bad": False,
        "absent": False,
    }
    assert sorted(each["pod"] for each in plan["placements"]) == [f"default/z-{n}" for n in range(3)]
    assert len(plan["unplaced"]) == 15 and all(each["reason"] for each in plan["unplaced"] + plan["groups"])


def test_preemption_namespaces_and_further_caps_are_read_and_the_advice_for_jobs_is_shown():
    spec = {
        "capability": {"cpu": "2", "costPerHour": 0.25},
        "modelCapability": {"h100": 0},
        "preemption": {"reclaim": True, "minRuntime": "10m"},
        "namespaces": ["lab"],
        "usageHalfLife": "2h",
    }
    queue = read(body(Source.PROVISOR, "Queue", **spec))
    assert (queue.capability, queue.max_cost, queue.model_capability) == ({"cpu": 2000}, 0.25, {"h100": 0})
    assert (queue.preemption, queue.namespaces, queue.half_life) == (
        PreemptionPolicy(True, False, 600),
        ("lab",),
        7200,
    )
    assert "podFailurePolicy" in groups.owned(queue)["status"]["conditions"][0]["message"]


def test_uniform_and_the_recovery_timeout_are_read_from_fields_annotations_and_parameters():
    ours = read(body(Source.PROVISOR, uniform=["a/b", "c"], recoveryTimeout="Never"))
    notes = {"provisor.dev/uniform": "a/b, c,", "provisor.dev/recovery-timeout": "Never"}
    for group in (
        ours,
        read(body(Source.VOLCANO, annotations=notes)),
        read(body(Source.COSCHEDULING, annotations=notes)),
    ):
        assert (group.uniform, group.recovery_timeout) == (("a/b", "c"), None)
    assert read(request(parameters={"provisor.dev/uniform": "a/b,c"})).uniform == ("a/b", "c")
    assert read(body(Source.PROVISOR)).recovery_timeout == read(body(Source.VOLCANO)).recovery_timeout == 600


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (body(Source.PROVISOR, uniform=["kubernetes.io/hostname"]), "spec.uniform[0]: no two machines"),
        (body(Source.PROVISOR, recoveryTimeout="soon"), "spec.recoveryTimeout"),
        (
            body(Source.VOLCANO, annotations={"provisor.dev/uniform": "a b"}),
            "annotation provisor.dev/uniform: ",
        ),
        (
            body(Source.VOLCANO, annotations={"provisor.dev/recovery-timeout": "5"}),
            "annotation provisor.dev/recovery-timeout: ",
        ),
        (request(parameters={"provisor.dev/uniform": "a b"}), "parameter provisor.dev/uniform: "),
        (body(Source.PROVISOR, "Queue", capability={"costPerHour": "$5"}), "spec.capability.costPerHour"),
        (body(Source.PROVISOR, "Queue", modelCapability={"": 8}), "a model has no name"),
        (body(Source.PROVISOR, "Queue", preemption={"reclam": True}), "did you mean reclaim?"),
    ],
)
def test_a_wrong_value_of_those_is_named(bad, said):
    assert said in read(bad).problem


@pytest.mark.parametrize(("minimum", "roles"), [(2, {}), (4, {"worker": 4})])
def test_as_in_volcano_a_minimum_below_the_tasks_sum_overrules_them(minimum, roles):
    assert read(body(Source.VOLCANO, minMember=minimum, minTaskMember={"worker": 4})).min_roles == roles


@pytest.mark.parametrize("source", [Source.PROVISOR, Source.VOLCANO, Source.COSCHEDULING])
def test_a_preemption_reads_back_and_can_be_cleared(source):
    record = Preemption(NOW, (Victim("a/b", ("u", "v"), True),), FrozenMap({"w": "node"}), ("machine",))
    status = GroupStatus(GroupPhase.INQUEUE, below_since=NOW, stopped_at=NOW + 0.25, preemption=record)
    written = stored(body(source), status)
    assert read(written).status == status
    assert read(stored(written, GroupStatus(GroupPhase.INQUEUE))).status == GroupStatus(GroupPhase.INQUEUE)
