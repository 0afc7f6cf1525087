"""Volcano's and coscheduling's groups and Kueue's requests, on small CRDs with the same fields."""

import json

import pytest

from provisor.kube import kinds
from provisor.model import keys
from tests.e2e import fleet
from tests.e2e.harness import pod, stays, wait_for

TEXT, NUMBER, ANYTHING = (
    {"type": "string"},
    {"type": "integer"},
    {"x-kubernetes-preserve-unknown-fields": True},
)
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"


def record(required=None, **properties):
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def one_of(*values):
    return {"type": "string", "enum": list(values)}


def conditions(**more):
    fields = {"type": TEXT, "status": TEXT, "reason": TEXT, "message": TEXT}
    return {
        "type": "array",
        "items": record(**fields, lastTransitionTime={**TEXT, "format": "date-time"}, **more),
    }


def crd(kind, status, subresource=True):
    """Like the real ones, these prune every status field that they do not name."""
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": record(spec={"type": "object", **ANYTHING}, status=status)},
        "subresources": {"status": {}} if subresource else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.name},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": kind.plural},
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version],
        },
    }


PHASES = one_of("Pending", "Inqueue", "Running", "Unknown", "Completed")
STATES = one_of("Open", "Closing", "Closed", "Unknown")
DETAILS = {"type": "object", "maxProperties": 64, "additionalProperties": {**TEXT, "maxLength": 32768}}
WHOLE_CONDITIONS = conditions(required=["type", "status", "reason", "message", "lastTransitionTime"])
CRDS = [
    crd(
        kinds.VOLCANO_POD_GROUP,
        record(phase=PHASES, running=NUMBER, succeeded=NUMBER, failed=NUMBER, conditions=conditions()),
        False,
    ),
    crd(
        kinds.VOLCANO_QUEUE,
        record(
            state=STATES,
            pending=NUMBER,
            inqueue=NUMBER,
            running=NUMBER,
            allocated={"type": "object", **ANYTHING},
        ),
    ),
    crd(kinds.COSCHEDULING_POD_GROUP, record(phase=TEXT)),
    crd(kinds.PROVISIONING_REQUEST, record(conditions=WHOLE_CONDITIONS, provisioningClassDetails=DETAILS)),
]


def manifest(kind, name, **spec):
    metadata = {"name": name, **({"namespace": "default"} if kind.namespaced else {})}
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}


def volcano(name, **spec):
    quota = {"cpu": "16", "requests.cpu": "16", "count/pods": "2", "pods": "2"}
    return manifest(kinds.VOLCANO_POD_GROUP, name, minMember=2, minResources=quota, **spec)


def pods(name, **fields):
    return [pod(f"{name}-{n}", cpu=8, **fields) for n in range(2)]


def status(cluster, kind, name):
    return cluster.client.get(kind, name, "default").get("status", {})


def versions(cluster):
    watched = (
        kinds.VOLCANO_POD_GROUP,
        kinds.VOLCANO_QUEUE,
        kinds.COSCHEDULING_POD_GROUP,
        kinds.PROVISIONING_REQUEST,
    )
    return [each["metadata"]["resourceVersion"] for kind in watched for each in cluster.client.list(kind)]


def test_as_the_owner_it_admits_their_groups_and_serves_their_requests(cluster):
    cluster.apply(*CRDS, fleet.steady())
    template = {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": "worker", "namespace": "default"},
        "template": {"spec": pod("any", cpu=8)["spec"]},
    }
    sets = [{"podTemplateRef": {"name": "worker"}, "count": 2}]
    cluster.apply(
        manifest(kinds.VOLCANO_QUEUE, "research", capability={"cpu": "16"}),
        volcano("first", queue="research"),
        volcano("second", queue="research"),
        manifest(kinds.COSCHEDULING_POD_GROUP, "co", minMember=2, scheduleTimeoutSeconds=10),
        template,
        manifest(
            kinds.PROVISIONING_REQUEST,
            "ask",
            podSets=sets,
            provisioningClassName="best-effort-atomic-scale-up.autoscaling.x-k8s.io",
        ),
        manifest(kinds.PROVISIONING_REQUEST, "theirs", podSets=sets, provisioningClassName="example.com"),
    )
    cluster.gate_gangs()
    operator, cloud = fleet.start(cluster)
    cluster.apply(*pods("co", labels={"scheduling.x-k8s.io/pod-group": "co"}))

    # As Volcano's job controller and Kueue do, create the pods only when told to go ahead.
    wait_for(lambda: status(cluster, kinds.VOLCANO_POD_GROUP, "first").get("phase") == "Inqueue", "admission")
    cluster.apply(*pods("first", annotations={keys.GROUP_ANNOTATION: "first"}))
    cluster.kubectl("wait", "--for=condition=Provisioned", "--timeout=90s", "provisioningrequests/ask")
    cluster.apply(*pods("ask", annotations={CONSUMES: "ask"}))
    assert len(fleet.settle(cluster, cloud, 6)) == len(cloud.records()) == 6

    shown = {"pending": 1, "inqueue": 0, "running": 1}
    wait_for(
        lambda: shown.items() <= status(cluster, kinds.VOLCANO_QUEUE, "research").items(),
        "the queue's counts",
    )
    assert "state" not in status(cluster, kinds.VOLCANO_QUEUE, "research")
    wait_for(lambda: status(cluster, kinds.VOLCANO_POD_GROUP, "first")["phase"] == "Running", "the phase")

    def reasons():
        shown = status(cluster, kinds.VOLCANO_POD_GROUP, "second").get("conditions", [])
        return [condition["reason"] for condition in shown]

    wait_for(lambda: reasons()[:1] == ["QueueFull"], "the second group's reason")

    def our_record():
        body = cluster.client.get(kinds.COSCHEDULING_POD_GROUP, "co", "default")
        return json.loads(body["metadata"]["annotations"]["provisor.dev/status"])

    wait_for(lambda: our_record()["running"] == 2, "the record on coscheduling's group")
    assert (
        status(cluster, kinds.COSCHEDULING_POD_GROUP, "co")
        == status(cluster, kinds.PROVISIONING_REQUEST, "theirs")
        == {}
    )
    fleet.assert_no_fault(operator)


@pytest.mark.parametrize("flags", [["--observe-volcano"], []])
def test_as_an_observer_it_buys_for_what_volcano_enqueued_and_writes_nothing(cluster, flags):
    cluster.apply(*CRDS, fleet.steady())
    if not flags:
        scheduler = pod(
            "volcano-scheduler-0", namespace="volcano", schedulingGates=[{"name": "example.com/idle"}]
        )
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "volcano"}}, scheduler)
    cluster.apply(
        manifest(kinds.VOLCANO_QUEUE, "default"),
        volcano("job"),
        *pods("job", annotations={keys.GROUP_ANNOTATION: "job"}),
    )
    operator, cloud = fleet.start(cluster, *flags)
    wait_for(lambda: fleet.metric(operator, "groups", reason="NotEnqueued"), "the group to be seen")
    stays(lambda: not cluster.machines(), "nothing to be bought", 1)
    cluster.client.patch(kinds.VOLCANO_POD_GROUP, "job", {"status": {"phase": "Inqueue"}}, "default")
    before = versions(cluster)
    assert len(fleet.settle(cluster, cloud, 2)) == 2 and versions(cluster) == before
