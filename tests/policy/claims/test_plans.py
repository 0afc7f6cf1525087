"""What `provisor plan` buys for device claims."""

import json

import pytest
from typer.testing import CliRunner

from provisor.api import cel
from provisor.api.files import load
from provisor.cli.main import app
from provisor.model import keys
from provisor.model.settings import Settings
from provisor.policy.decide import decide
from provisor.solver.verify import verify
from tests.claims import (
    COMMON,
    DEVICES,
    DRIVER,
    LARGE,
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
    facts,
    instance_type,
    manifest,
    node,
    own,
    pod,
    pod_group,
    pods,
    provisioner,
    resource_slice,
    shared,
    template,
)

GPU = "nvidia.com/gpu"


class Planned:
    def __init__(self, result):
        self.result = result
        self.types = sorted(each["instanceType"] for each in result["machines"])
        self.homes = {each["pod"].partition("/")[2]: each["node"] for each in result["placements"]}
        self.reasons = {each["pod"].partition("/")[2]: each["reason"] for each in result["unplaced"]}
        self.groups = {each["group"].partition("/")[2]: each for each in result["groups"]}


@pytest.fixture
def save(tmp_path):
    def save(*items, types=()):
        flat = [each for item in items for each in (item if isinstance(item, list) else [item])]
        path = tmp_path / "input.json"
        path.write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": [catalog(*types), *COMMON, *flat]})
        )
        return path

    return save


@pytest.fixture
def plan(save):
    def plan(*items, types=()):
        path = save(*items, types=types)
        result = CliRunner().invoke(app, ["plan", str(path), "-o", "json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        decision = decide(load([path]).snapshot)
        assert not decision.errors and not (decision.problem and verify(decision.problem, decision.plan))
        planned = Planned(json.loads(result.stdout))
        assert planned.result["lowerBoundPerHour"] <= planned.result["costPerHour"] + 1e-6
        return planned

    return plan


@pytest.mark.parametrize(("count", "types", "cost"), [(3, "sss", 3.0), (4, "m", 3.6), (5, "ms", 4.6)])
def test_v1_pods_for_any_device_get_the_cheapest_mix(plan, count, types, cost):
    found = plan(pods(count, "p", own("any")))
    assert (found.types, found.result["costPerHour"]) == (list(types), cost)
    assert found.result["lowerBoundPerHour"] >= 0.9 * count - 1e-3


def test_v2_the_machine_that_a_selector_needs_also_takes_the_other_pods(plan):
    assert plan(pod("big", own("large")), pods(4, "p", own("any"))).types == ["l"]


@pytest.mark.parametrize(("count", "types"), [(2, ["m"]), (9, []), ("All", ["s"])])
def test_v3_counts(plan, count, types):
    found = plan(template("some", devices(count)), pod("p", own("some")))
    assert found.types == types
    if not types:
        assert "meet its claim for 9 of class gpu, from ResourceClaimTemplate some" in found.reasons["p"]


def test_a_catalog_with_no_slices_says_where_to_declare_them(plan):
    assert "declare them in the Catalog" in plan(pod("p", own("any")), types=[PLAIN]).reasons["p"]


def test_a_misspelt_field_of_a_claim_is_noted(save):
    (notice,) = load([save(provisioner(), template("t", devices(selector=[])))]).notices
    assert "requests[0].exactly.selector" in notice and "did you mean selectors?" in notice


def test_all_takes_every_device_of_a_larger_type_too(plan):
    found = plan(
        template("all", devices("All")), pods(2, "whole", own("all")), pod("p", own("any")), types=[M]
    )
    assert found.types == ["m"] * 3


def test_v4_pods_that_share_a_claim_share_one_device_and_one_node(plan):
    found = plan(claim("one"), pods(3, "p", shared("one")))
    assert (found.types, len(found.homes)) == (["s"], 3)
    found = plan(claim("one"), pods(3, "p", shared("one"), cpu="15"))
    assert (found.types, len(found.homes)) == (["s"], 2)
    assert "on one node with the other pods of the ResourceClaim default/one" in found.reasons["p-2"]


def test_a_machine_is_sized_for_all_that_share_a_claim(plan):
    small = instance_type("small", 0.6, cards(1, 24), cpu=2)
    found = plan(claim("one"), pods(3, "p", shared("one")), types=[small, S, PLAIN])
    assert (found.types, len(found.homes)) == (["s"], 3)


def test_no_pod_of_a_shared_claim_is_placed_where_the_devices_are_not(plan):
    found = plan(claim("nine", devices(9)), pods(3, "p", shared("nine")), node("cpu"))
    assert not found.types and not found.homes


def test_v5_first_available_takes_the_cheapest_alternative_unless_preferences_are_paid_for(plan, save):
    items = template("either", [devices(1, LARGE), devices(2)]), pod("p", own("either"))
    assert plan(*items).types == ["m"]
    paid = decide(load([save(*items)], settings=Settings(pay_for_preferences=True)).snapshot)
    assert [each.choices[0].instance_type for each in paid.plan.machines] == ["l"]
    assert plan(items[0], pods(3, "p", own("either")), types=[M]).types == ["m", "m"]


def test_a_later_alternative_uses_what_is_left_on_a_node(plan):
    there = node("n"), resource_slice("n", 24, 24, 24, 24), claim("held", on="n", given=[0])
    found = plan(*there, template("either", [devices(4), devices(2)]), pod("p", own("either")))
    assert (found.types, found.homes) == ([], {"p": "n"})


def test_unlike_devices_on_one_node_serve_a_choosy_pod_and_one_that_takes_any(plan):
    assert plan(pod("a", own("any")), pod("b", own("large")), types=[MIXED]).types == ["mixed"]
    assert plan(pods(2, "b", own("large")), types=[MIXED]).types == ["mixed"] * 2


def test_match_attribute_keeps_a_claim_within_one_group_of_devices(plan):
    rings = instance_type("rings", 5, cards(3, 24, root="x"), cards(3, 24, root="y"))
    pair, four = template("pair", devices(2), match="root"), template("four", devices(4), match="root")
    assert plan(pair, pods(2, "p", own("pair")), pods(2, "q", own("any")), types=[rings]).types == ["rings"]
    assert plan(pair, pods(3, "p", own("pair")), types=[rings, M]).types == ["rings"] * 2
    assert list(plan(four, pod("p", own("four")), types=[rings, M]).reasons) == ["p"]


def test_a_pod_is_charged_for_the_device_that_it_was_given(plan):
    running = pod("old", own("any"), nodeName="n")
    running["status"] = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]}

    def homes(given):
        there = node("n"), resource_slice("n", 80, 24), claim("made", on="n", given=[given]), running
        return plan(*there, pod("big", own("large"))).homes["big"]

    assert (homes(1), homes(0)) == ("n", "default-1")


def test_a_bound_pod_whose_claim_is_not_in_the_input_still_takes_a_device(plan):
    found = plan(
        node("n"), resource_slice("n", 24, 24), pod("old", own("any"), nodeName="n"), pods(2, "p", own("any"))
    )
    assert (found.types, list(found.homes.values()).count("n")) == (["s"], 1)


def test_an_allocated_claim_keeps_its_pods_to_its_node(plan):
    there = node("n", cpu="2"), resource_slice("n", 24), claim("held", on="n", given=[0])
    found = plan(*there, pods(3, "p", shared("held")))
    assert (found.types, list(found.homes.values())) == ([], ["n", "n"])
    assert "ResourceClaim default/held" in found.reasons["p-2"]


@pytest.mark.parametrize(
    "slices",
    [
        [resource_slice("n", 24, of=2)],
        [resource_slice("gone", 24)],
        [resource_slice("n", 24, name="old"), resource_slice("n", generation=2)],
        [resource_slice("n", facts(24) | {"taints": [{"key": "broken", "effect": "NoSchedule"}]})],
    ],
    ids=["incomplete", "of a node that is gone", "outdated", "tainted"],
)
def test_devices_that_the_scheduler_may_not_use_are_no_room(plan, slices):
    assert plan(node("n"), slices, pod("p", own("any"))).types == ["s"]


def test_admin_access_takes_no_device(plan):
    watch = template("watch", devices("All", adminAccess=True))
    assert plan(watch, pod("monitor", own("watch")), pod("p", own("any"))).types == ["s"]


def test_a_daemon_takes_its_device_from_every_machine(plan):
    daemon = manifest(
        "DaemonSet", "agent", "apps/v1", "default", spec={"template": {"spec": pod("", own("any"))["spec"]}}
    )
    assert plan(daemon, pod("p", own("any")), pod("web", [])).types == ["m"]


def test_a_class_backs_an_extended_resource(plan):
    backing = device_class("large", LARGE, extendedResourceName="example.com/large")
    asking = pod("a", [], limits={"example.com/large": "1"})
    assert plan(backing, asking, pod("b", own("large")), types=[MIXED]).types == ["mixed"] * 2
    implicit = pod("c", [], limits={"deviceclass.resource.kubernetes.io/gpu": "1"})
    assert plan(backing, asking, implicit, types=[MIXED]).types == ["mixed"]
    there = (
        node("n"),
        resource_slice("n", 80, 80),
        pod("old", [], limits={"example.com/large": "1"}, nodeName="n"),
    )
    found = plan(backing, *there, pods(2, "a", [], limits={"example.com/large": "1"}))
    assert (found.types, list(found.homes.values()).count("n")) == (["l"], 1)


def test_a_pod_whose_extended_resource_is_being_bound_is_not_counted_twice(plan):
    backing = device_class("gpu", extendedResourceName="example.com/gpu")
    made = claim("made", on="n", given=[0])
    made["metadata"] |= {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"kind": "Pod", "name": "p", "uid": "default/p", "controller": True}],
    }
    found = plan(
        backing, node("n"), resource_slice("n", 24), made, pod("p", [], limits={"example.com/gpu": "1"})
    )
    assert (found.types, found.homes) == ([], {"p": "n"})


def test_a_selector_finds_a_device_by_its_uuid(plan):
    that = template("that", devices(1, f"device.attributes['{DRIVER}'].uuid == 'GPU-b'"))
    nodes = [
        each for name in "ab" for each in (node(name), resource_slice(name, facts(24, uuid=f"GPU-{name}")))
    ]
    assert plan(that, nodes, pod("p", own("that"))).homes == {"p": "b"}


NVIDIA = {"driver": "gpu.nvidia.com", "count": 1}
BOTH = instance_type("both", 1, NVIDIA, **{GPU: "1"})
OF_NVIDIA = device_class("gpu", "device.driver == 'gpu.nvidia.com'")


def test_a_card_serves_a_claim_or_its_plugin_and_not_both(plan):
    assert (
        plan(OF_NVIDIA, pod("a", own("any")), pod("b", [], limits={GPU: "1"}), types=[BOTH]).types
        == ["both"] * 2
    )
    published = resource_slice("dra", 24)
    published["spec"]["driver"] = "gpu.nvidia.com"
    there = OF_NVIDIA, node("dra"), published, node("plugin", **{GPU: "1"})
    found = plan(*there, pods(2, "a", own("any")), types=[BOTH])
    assert sorted(found.homes.values()) == ["default-1", "dra"]
    found = plan(*there, pods(2, "b", [], limits={GPU: "1"}), types=[BOTH])
    assert sorted(found.homes.values()) == ["default-1", "plugin"]


def test_a_provisioner_declares_the_slices_of_types_that_have_a_resource(plan):
    declared = provisioner(devices=[{"resource": GPU, "driver": DRIVER, **facts(80)}], limits={GPU: "4"})
    types = [instance_type("two", 1, **{GPU: "2"})]
    found = plan(declared, pods(5, "p", own("large")), pod("plain", [], limits={GPU: "1"}), types=types)
    assert (found.types, sorted(found.reasons)) == (["two", "two"], ["p-4", "plain"])


def test_limits_and_queues_count_devices(plan):
    found = plan(provisioner(limits={DEVICES: "2"}), pods(3, "p", own("any")))
    assert found.types == ["s", "s"] and f"limit on {DEVICES}" in found.reasons["p-2"]
    queue = manifest("Queue", "ml", keys.API_VERSION, spec={"capability": {DEVICES: "4"}})
    gangs = [[pod_group(name, 3, queue="ml"), *pods(3, name, own("any"), group=name)] for name in "ab"]
    found = plan(queue, *gangs)
    assert [found.groups[name]["admitted"] for name in "ab"] == [True, False]
    assert found.types == ["s"] * 3 and DEVICES in found.groups["b"]["reason"]


ITERATES = "[0,1,2,3,4,5,6,7,8,9].all(x, " * 5 + "true" + ")" * 5
FAULTS = {
    "template": ([], "ResourceClaimTemplate bad does not exist"),
    "class": ([template("bad", devices(of="absent"))], "DeviceClass absent does not exist"),
    "syntax": ([template("bad", devices(1, "device.driver =="))], "`device.driver ==` does not compile"),
    "function": ([template("bad", devices(1, "cidr('x') == 1"))], "undeclared reference to 'cidr'"),
    "cost": ([template("bad", devices(1, ITERATES))], "is too costly"),
    "attribute": ([template("bad", devices(1, f"device.attributes['{DRIVER}'].kind == 'x'"))], "reads kind"),
    "no type": ([template("bad", devices(1, "device.driver == 'other'"))], "no offering has devices"),
    "capacity": (
        [template("bad", devices(capacity={"requests": {"memory": "1Gi"}}))],
        "part of a device's capacity",
    ),
}


@pytest.mark.parametrize(("items", "words"), FAULTS.values(), ids=FAULTS)
def test_a_claim_that_cannot_be_met_is_named_and_holds_up_no_other_pod(plan, items, words):
    found = plan(items, pod("bad", own("bad")), pod("good", own("any")))
    assert (found.types, list(found.homes)) == (["s"], ["good"])
    assert words in found.reasons["bad"] and "ResourceClaimTemplate bad" in found.reasons["bad"]


def test_a_selector_that_fails_on_one_node_buys_nothing_since_the_scheduler_gives_up(plan):
    named = template("named", devices(1, f"device.attributes['{DRIVER}'].kind == 'x'"))
    types = [instance_type("x", 1, cards(1, 24, kind="x"))]
    assert plan(named, pod("p", own("named")), types=types).types == ["x"]
    found = plan(named, pod("p", own("named")), node("n"), resource_slice("n", 24), types=types)
    assert not found.types and "on a device of Node n" in found.reasons["p"]


def test_what_is_not_modelled_buys_nothing_and_keeps_no_gang_from_nodes_that_exist(plan):
    partitions = resource_slice("n", *[facts(24) | {"consumesCounters": [{"counterSet": "card"}]}] * 2)
    gang = [pod_group("g", 2), *pods(2, "g", own("any"), group="g")]
    found = plan(node("cpu"), node("n"), partitions, gang, pod("alone", own("any")))
    assert (found.types, found.homes) == ([], {"g-0": "n", "g-1": "n"})
    assert "partitions of a device" in found.reasons["alone"]
    found = plan(node("n", cpu="1"), partitions, gang)
    assert not found.types and "cannot judge partitions of a device" in found.groups["g"]["reason"]


def test_without_the_extra_only_claims_with_no_selector_are_bought_for(plan, monkeypatch):
    monkeypatch.setattr(cel, "evaluator", lambda: None)
    bare = manifest("DeviceClass", "bare", spec={}), template("bare", devices(of="bare"))
    found = plan(*bare, pod("a", own("bare")), pod("b", own("any")))
    assert found.types == ["s"] and "provisor[dra]" in found.reasons["b"]


def test_a_node_in_the_input_corrects_its_type(plan):
    ours = node("n", cpu="0")
    ours["metadata"]["labels"] |= {keys.PROVISIONER: "default", keys.INSTANCE_TYPE: "l", keys.ZONE: "a"}
    found = plan(provisioner(), ours, resource_slice("n", *[39] * 8), pod("p", own("large")), types=[S, L])
    assert not found.types and "no offering has devices" in found.reasons["p"]
