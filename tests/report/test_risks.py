"""A plan lists the risks that remain."""

import json

import pytest
from typer.testing import CliRunner

from provisor.analysis.risks import risks
from provisor.cli.main import app
from provisor.model import keys
from provisor.model.disruption import Share
from provisor.model.pods import Owner
from provisor.policy.decide import decide
from tests.api import samples
from tests.builders import S, instance_type, limits, node, pod, pods, provisioner, snapshot


def found(*things):
    state = snapshot(*things, dry_run=True)
    return [(each.code, each.subject) for each in risks(state, decide(state))]


def test_replicas_that_are_apart_and_pods_that_are_no_replicas_are_no_risk():
    assert found(S, pods(3, cpu=2, gib=1), pods(2, "job", gib=1, owner=Owner("Job", "job"))) == []


def test_running_and_planned_replicas_count_together():
    nodes = node("one"), node("two", cpu=1)
    assert found(nodes, pod("a", 4, 1, node="one"), pod("b", 1, 1)) == [("OneZone", "default/owner")]


def test_a_large_node_and_missing_requests_are_named():
    listed = found(pods(12, cpu=0.1, owner=None))
    assert ("LargeNode", "default-1") in listed and ("NoRequests", "default/pod-0") in listed


@pytest.mark.parametrize(("selector", "mixed"), [({}, True), ({keys.ARCH: "arm64"}, False)])
def test_burstable_types_and_a_second_architecture_are_named(selector, mixed):
    cheap = instance_type(
        "t4g", 2, 4, 1, labels={"karpenter.k8s.aws/instance-category": "t", keys.ARCH: "arm64"}
    )
    listed = found(cheap, node(cpu=0.1, labels={keys.ARCH: "amd64"}), pod(gib=1, node_selector=selector))
    assert listed == [("Burstable", "t4g"), *[("MixedArchitectures", "default")] * mixed]


def test_headroom_that_a_limit_cuts_short_is_named():
    owner = provisioner(headroom={"cpu": Share(8000)}, limits=limits(cpu=4))
    assert found(owner) == [("HeadroomShort", "default")]


@pytest.mark.parametrize("output", ["table", "json", "html"])
def test_each_output_has_them(tmp_path, output):
    roomy = samples.provisioner("general", minimum={"nodes": 1})
    path = samples.save(
        tmp_path, samples.catalog(4), roomy, samples.workload("Deployment", "web", replicas=2)
    )
    text = CliRunner().invoke(app, ["plan", str(path), "-o", output], catch_exceptions=False).stdout
    assert "OneNode" in text and "default/web" in text
    if output == "json":
        expected = {"code": "OneNode", "subject": "default/web", "message": "all 2 replicas are on general-1"}
        assert json.loads(text)["risks"][0] == expected
