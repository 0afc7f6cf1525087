"""Kubernetes' own PodGroup, on files alone: the API server that the tests run does not have it."""

import json

import pytest

from provisor.api import groups
from provisor.api.files import load
from provisor.model import keys
from provisor.policy.decide import decide
from tests.claims import COMMON, catalog, manifest, own, pods, provisioner


def pod_group(version="v1beta1", **spec):
    return manifest("PodGroup", "job", f"scheduling.k8s.io/{version}", "default", spec=spec)


def gang(size, **more):
    return pod_group(schedulingPolicy={"gang": {"minCount": size}}, **more)


@pytest.fixture
def read(tmp_path):
    def read(*items, claims=()):
        members = pods(3, "job", list(claims), cpu="20", schedulingGroup={"podGroupName": "job"})
        listed = [catalog(), *COMMON, provisioner(limits={"nodes": "2"}), *members, *items]
        (path := tmp_path / "input.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": listed})
        )
        loaded = load([path])
        assert not loaded.notices
        return loaded.snapshot

    return read


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1"])
def test_a_gang_is_bought_for_whole_or_not_at_all(read, version):
    refused, admitted = (decide(read(gang(size, version=version))) for size in (3, 2))
    assert (len(refused.plan.machines), len(admitted.plan.machines)) == (0, 2)
    assert refused.groups[0].reason.code == "NeverFits" and admitted.groups[0].admitted


@pytest.mark.parametrize("items", [[pod_group(schedulingPolicy={"basic": {}})], []], ids=["basic", "absent"])
def test_pods_of_no_gang_are_bought_for_one_by_one(read, items):
    snapshot = read(*items)
    assert not snapshot.groups and len(decide(snapshot).plan.machines) == 2


def test_its_topology_priority_and_parent_are_read(read):
    constraints = {"topology": [{"key": keys.ZONE}]}
    body = gang(
        2,
        schedulingConstraints=constraints,
        priority=-5,
        preemptionPolicy="Never",
        parentCompositePodGroupName="all",
    )
    (group,) = read(body).groups
    assert (group.topology_key, group.topology_required, group.priority) == (keys.ZONE, True, -5)
    assert not group.preempts and "rest of all" in group.ignored[0]
    (patch,) = groups.patches(group, group)
    assert (list(patch.body), patch.subresource) == (["metadata"], None)


@pytest.mark.parametrize(
    ("body", "field"),
    [(gang(0), "spec.schedulingPolicy.gang.minCount"), (pod_group(), "spec.schedulingPolicy")],
)
def test_a_wrong_one_holds_its_pods_and_names_the_field(read, body, field):
    snapshot = read(body)
    assert field in snapshot.groups[0].problem and not decide(snapshot).plan.machines


def test_a_claim_that_is_made_for_the_whole_group_buys_nothing(read):
    assert len(decide(read(gang(2), claims=own("any"))).plan.machines) == 2
    decision = decide(read(gang(2, resourceClaims=own("any")), claims=own("any")))
    assert not decision.plan.machines and "made for a whole PodGroup" in decision.groups[0].reason.message
