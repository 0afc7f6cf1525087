"""What is read of Deployments, and of the marks that provisor leaves on their pods."""

import pytest

from provisor.api.provisioners import read_provisioner
from provisor.model import keys
from provisor.model.cluster import Ref
from provisor.model.pods import Owner
from tests.api.samples import manifest, pod, provisioner
from tests.api.test_store import snapshot

NAME = "default/ReplicaSet/web-abc"


def owned_by(kind, name, controller=True):
    return [{"kind": kind, "name": name, "uid": name, "apiVersion": "apps/v1", "controller": controller}]


def workload(*others, replicas=1, **deployment):
    owner = {"ownerReferences": owned_by("Deployment", "web")}
    return snapshot(
        manifest("Deployment", "web", "apps/v1", {"uid": "u"}, spec=deployment),
        manifest("ReplicaSet", "web-abc", "apps/v1", owner, spec={"replicas": replicas}),
        *others,
    ).workloads.get(NAME)


def service(**selector):
    return manifest("Service", "web", spec={"selector": selector})


def test_a_replica_set_that_wants_pods_names_its_deployment():
    assert workload().deployment == Ref("Deployment", "web", "default", "u", "apps/v1")
    assert workload(replicas=0) is None


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (workload(service(app="web"), service(**{keys.TEMPLATE_HASH: "other"})), ""),
        (workload(strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}), ""),
        (workload(strategy={"type": "Recreate"}), "does not surge"),
        (workload(strategy={"rollingUpdate": {"maxSurge": 0}}), "does not surge"),
        (workload(strategy={"rollingUpdate": {"maxSurge": "0%"}}), "does not surge"),
        (workload(service(**{keys.TEMPLATE_HASH: "abc"})), "a Service selects"),
        (workload(strategy="odd"), "cannot be read"),
    ],
)
def test_two_copies_may_run_only_where_a_rollout_would_run_them(found, why):
    assert why in found.no_surge and bool(why) == bool(found.no_surge)


def read(**meta):
    (found,) = snapshot(pod(meta={"uid": "u", **meta})).pods
    return found


def test_a_detached_pod_reads_as_its_replica_sets_own():
    found = read(annotations={keys.DETACHED: "abc"}, ownerReferences=owned_by("ReplicaSet", "web-abc", False))
    assert (found.detached, found.owner) == (True, Owner("ReplicaSet", "web-abc"))
    assert found.labels[keys.TEMPLATE_HASH] == "abc"
    assert not read(annotations={keys.DETACHED: "abc"}, labels={keys.TEMPLATE_HASH: "abc"}).detached


@pytest.mark.parametrize(
    ("cost", "mark", "expected"),
    [
        ("-5", "-5", (False, 0, -5)),
        ("9", "-5", (True, 9, 0)),
        ("0", "", (True, 0, 0)),
        ("", "-5", (False, 0, 0)),
    ],
)
def test_a_deletion_cost_is_ours_only_while_it_equals_our_mark(cost, mark, expected):
    found = read(annotations={keys.DELETION_COST: cost, keys.OUR_DELETION_COST: mark})
    assert (found.has_deletion_cost, found.deletion_cost, found.our_deletion_cost) == expected


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"headroom": {"cpus": "1"}}, "spec.headroom.cpus"),
        ({"headroom": {"nodes": "1"}}, "spec.headroom.nodes"),
        ({"headroom": {"cpu": "150%"}}, "spec.headroom.cpu"),
        ({"headroom": {"cpu": "-1"}}, "spec.headroom.cpu"),
        ({"minimum": {"cpu": "10%"}}, "spec.minimum.cpu"),
        ({"minimum": {"nodes": "5001"}}, "spec.minimum.nodes"),
        ({"minimum": {"nodes": "1.5"}}, "spec.minimum.nodes"),
        ({"preferenceTolerance": 0.02}, "spec.preferenceTolerance"),
        ({"disruption": {"budgets": [{"evictionsPerHour": -1}]}}, "evictionsPerHour"),
    ],
)
def test_a_wrong_setting_for_availability_names_its_field(spec, field):
    assert field in read_provisioner(provisioner("general", **spec)).problem
