"""`explain` gives the reason that the operator gives, and what lies behind it."""

import pytest

from provisor.analysis.explain import explain_group, explain_node, explain_pod
from provisor.model import keys
from provisor.model.actions import Notify
from provisor.model.cluster import Ref, Unreadable
from provisor.model.errors import InvalidInput
from provisor.model.groups import PodGroup
from provisor.model.labels import Taint
from provisor.policy.decide import decide
from provisor.report.explanation import describe
from tests.builders import (
    NOW,
    actions,
    bought,
    limits,
    machine,
    node,
    pod,
    pods,
    provisioner,
    require,
    running,
    snapshot,
)


def event_on(snap, name):
    [reason] = [each.reason for each in actions(decide(snap), Notify) if each.ref.name == name]
    return reason


def test_each_rule_says_how_many_offerings_it_removed():
    zonal = provisioner("zonal", requirements=[require(keys.ZONE, "In", "a")])
    snap = snapshot(
        zonal, provisioner("gpu", taints=[Taint("gpu")]), pod(cpu=5, node_selector={keys.ZONE: "b"})
    )
    explanation = explain_pod(snap, "default", "pod")
    removed = {each.provisioner: [step.removed for step in each.steps] for each in explanation.funnels}
    assert (sum(removed["gpu"]), removed["zonal"]) == (9, [6, 3])
    assert describe("pod/pod", explanation).splitlines()[-1] == event_on(snap, "pod").message


def test_the_hint_is_the_cheapest_change_that_leaves_the_request_alone():
    snap = snapshot(provisioner(limits=limits(cpu=4)), pod(cpu=5))
    [funnel] = explain_pod(snap, "default", "pod").funnels
    assert "limit on cpu" in funnel.hint
    assert "on-demand l" in funnel.hint


def test_limits_are_shown_as_the_other_pods_leave_them():
    snap = snapshot(provisioner(limits=limits(cpu=6)), pod("first", 4, priority=1), pod("second", 4))
    [funnel] = explain_pod(snap, "default", "second").funnels
    assert funnel.left == 0
    assert "(2 left)" in funnel.steps[-1].rule


def test_existing_nodes_are_grouped_by_what_rules_them_out():
    nodes = node("a", cpu=1), node("b", cpu=2), node("c", cpu=64, taints=[Taint("infra")])
    facts = explain_pod(snapshot(nodes, pod(cpu=9)), "default", "pod").facts
    assert "a is short of cpu 8 (and 1 more like it)" in facts
    assert any(fact.startswith("c ") and "infra" in fact for fact in facts)


def test_a_provisioner_that_is_not_ready_is_named():
    facts = explain_pod(snapshot(provisioner(problem="no subnet"), pod()), "default", "pod").facts
    assert "Provisioner default buys nothing: no subnet" in facts


def test_a_planned_pod_is_told_of_its_machine():
    before = snapshot(pod())
    explanation = explain_pod(snapshot(pod(), bought(decide(before))), "default", "pod")
    assert explanation.reason == event_on(before, "pod")
    assert explanation.facts[-1].endswith("is Pending")


@pytest.mark.parametrize(
    ("things", "code"),
    [
        ([pod()], "Planned"),
        ([pod(), node()], "Fits"),
        ([pod(node="node"), node()], "Bound"),
        ([pod(gates=["example.com/quota"])], "Gated"),
        ([pod(phase="Succeeded")], "Finished"),
        ([pod(nominated="node", created=NOW), node()], "Nominated"),
    ],
)
def test_a_pod_that_needs_nothing_more_says_so(things, code):
    assert explain_pod(snapshot(things), "default", "pod").reason.code == code


def test_a_held_group_and_its_pods_give_the_groups_event():
    group = PodGroup("default", "train", min_member=3)
    snap = snapshot(provisioner(limits=limits(cpu=4)), group, pods(3, cpu=4, group="train"))
    reason = event_on(snap, "train")
    assert explain_group(snap, "default", "train").reason == reason
    assert reason.message in explain_pod(snap, "default", "pod-0").reason.message


def test_a_node_says_what_keeps_it():
    snap = snapshot(running(), pod("train", node="machine", do_not_disrupt=True))
    assert "default/train" in explain_node(snap, "machine").reason.message


def test_a_machine_with_no_node_can_be_asked_too():
    assert explain_node(snapshot(machine()), "machine").reason.code == "Pending"


def test_a_wrong_name_or_namespace_gets_a_suggestion():
    with pytest.raises(InvalidInput, match="did you mean ml/train"):
        explain_pod(snapshot(pod("train", namespace="ml")), "default", "train")


def test_an_unreadable_object_gives_its_error():
    snap = snapshot(unreadable=[Unreadable(Ref("Pod", "odd", "default"), "bad quantity")])
    assert explain_pod(snap, "default", "odd").reason.message == "bad quantity"
