"""The verifier catches each kind of broken plan, and passes the nearest sound one."""

import pytest
from msgspec.structs import replace

from provisor.model.catalog import Bins, Choice, Offering
from provisor.model.keys import HOSTNAME, INSTANCE_TYPE, ZONE
from provisor.model.labels import NodeTerm, Selector, Taint, Toleration
from provisor.model.plan import Gang, NewMachine, Placement, Plan, Unplaced
from provisor.model.pods import HostPort, Owner, Spread, Volume
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.solver.verify import verify
from tests.builders import (
    S,
    daemon,
    instance_type,
    limits,
    node,
    pod,
    pods,
    problem,
    provisioner,
    require,
    selector,
    spread,
    term,
)

WEB, DB = {"app": "web"}, {"app": "db"}
PRICES = {"s": 1, "m": 2, "l": 4}
RING = "example.com/card"


def plan_of(question, homes, domains=None, labels=None, **machines):
    """`homes` names each pod's node in order, or - for none. `x="s:a m:a"` is a machine with two choices."""
    bought = tuple(
        NewMachine(
            name,
            "default",
            tuple(Choice(each[0], each[2:], "on-demand", PRICES[each[0]]) for each in choices.split()),
            labels=FrozenMap(labels or {}),
        )
        for name, choices in machines.items()
    )
    pairs = list(zip(question.pods, homes.split(), strict=True))
    return Plan(
        bought,
        tuple(Placement(each, home) for each, home in pairs if home != "-"),
        tuple(Unplaced(each, Reason("NoFit", "no room")) for each, home in pairs if home == "-"),
        FrozenMap(domains or {}),
    )


def faults(question, homes, **machines):
    return "\n".join(verify(question, plan_of(question, homes, **machines)))


def test_every_pod_is_answered_exactly_once_and_with_a_reason():
    question = problem(pod(), node())
    (only,) = question.pods
    placed = Placement(only, "node")
    assert verify(question, Plan(placements=(placed,))) == []
    assert "0 times" in verify(question, Plan())[0]
    assert "2 times" in verify(question, Plan(placements=(placed, placed)))[0]
    assert "without a reason" in verify(question, Plan(unplaced=(Unplaced(only, Reason("NoFit", "")),)))[0]
    assert "not a pod of" in verify(question, Plan(placements=(Placement(pod(cpu=0.5), "node"),)))[0]
    assert "does not exist" in faults(question, "elsewhere")
    assert "the name of 2 nodes" in faults(question, "node", node="s:a")


@pytest.mark.parametrize(
    ("choices", "fault"),
    [
        ("s:z", "not for sale"),
        ("m:a s:a", "not cheapest first"),
        ("s:a s:a", "different ones"),
        ("", "different ones"),
        ("s:a s:c", "breaks the requirement"),
        ("s:a s:b", "fewer than minValues"),
    ],
)
def test_choices_must_be_what_the_provisioner_may_buy(choices, fault):
    rules = [require(ZONE, "NotIn", "c"), require(INSTANCE_TYPE, "Exists", min_values=2)]
    question = problem(pod(), provisioner(requirements=rules))
    assert faults(question, "x", x="s:a m:b") == ""
    assert fault in faults(question, "x", x=choices)


@pytest.mark.parametrize(
    ("offering", "fault"),
    [
        (Offering("a", price=1, available=False), "not for sale"),
        (Offering("a", price=3), "costs 3"),
        (Offering("a", price=1, remaining=1), "1 remain"),
    ],
)
def test_offerings_must_be_in_stock_at_that_price(offering, fault):
    question = problem(pods(2), replace(S, offerings=(offering,)))
    assert fault in faults(question, "x y", x="s:a", y="s:a")


def test_only_the_provisioners_own_keys_may_be_chosen():
    question = problem(pod(), provisioner(requirements=[require("slot", "In", "1", "2")]))
    assert faults(question, "x", x="s:a", labels={"slot": "2"}) == ""
    assert "breaks the requirement" in faults(question, "x", x="s:a", labels={"slot": "3"})
    assert "not the solver's" in faults(question, "x", x="s:a", labels={"slot": "1", "team": "ml"})


@pytest.mark.parametrize("cap", [limits(cpu=5), limits(cost=2.5)])
def test_limits_hold_for_the_dearest_choice_of_every_machine(cap):
    for question in problem(pods(2), provisioner(limits=cap)), problem(pods(2), room=cap):
        assert faults(question, "x y", x="s:a", y="s:a") == ""
        assert "limit on" in faults(question, "x y", x="s:a", y="s:a m:a")


def test_machines_are_counted_and_must_be_needed():
    assert "limit on nodes" in faults(problem(pods(2), room=limits(nodes=1)), "x y", x="s:a", y="s:a")
    assert "for no pod" in faults(problem(pod()), "x", x="s:a", y="s:a")
    assert "cut-off" in faults(problem(pod(priority=-11), priority_cutoff=-10), "x", x="s:a")
    assert "cannot be judged" in faults(problem(pod(unmodelled=["resourceClaims"])), "x", x="s:a")


def test_resources_include_the_daemons_of_each_choice():
    on_m = daemon(cpu=3, node_selector={INSTANCE_TYPE: "m"})
    assert faults(problem(pod(cpu=2), on_m), "x", x="s:a l:a") == ""
    assert "allocatable cpu (m in a)" in faults(problem(pod(cpu=2), on_m), "x", x="s:a m:a")
    assert "allocatable nvidia.com/gpu" in faults(problem(pod(gpu=1)), "x", x="l:a")


def test_a_host_keeps_room_for_a_daemon_once():
    its_pod = pod("daemon-x", 1, node="node", owner=Owner("DaemonSet", "daemon"))
    assert faults(problem(pod(cpu=3), node(), daemon(cpu=1), its_pod), "node") == ""
    assert "allocatable cpu" in faults(problem(pod(cpu=3.5), node(), daemon(cpu=1)), "node")


def test_selectors_taints_cordons_and_closed_hosts():
    assert "node selector" in faults(problem(pod(node_selector={ZONE: "a"})), "x", x="s:a s:b")
    tainted = provisioner(taints=[Taint("gpu")])
    assert "taint gpu" in faults(problem(pod(), tainted), "x", x="s:a")
    assert faults(problem(pod(tolerations=[Toleration("gpu")]), tainted), "x", x="s:a") == ""
    assert "cordoned" in faults(problem(pod(), node(unschedulable=True)), "node")
    question = problem(pod(), node())
    assert "closed" in faults(replace(question, hosts=(replace(question.hosts[0], closed=True),)), "node")


def test_host_ports_clash_with_pods_and_daemons():
    tcp, udp = [HostPort(80)], [HostPort(80, "UDP")]
    assert "host port 80" in faults(problem(pods(2, host_ports=tcp)), "x x", x="m:a")
    assert "host port 80" in faults(problem(pod(host_ports=tcp), daemon(host_ports=tcp)), "x", x="m:a")
    assert faults(problem(pod(host_ports=udp), daemon(host_ports=tcp)), "x", x="m:a") == ""


def test_volumes_must_be_in_reach_and_within_the_attach_limit():
    zonal = Volume("v", terms=(NodeTerm((require(ZONE, "In", "b"),)),))
    assert "out of reach" in faults(problem(pod(volumes=[zonal])), "x", x="s:a")
    full = [node(attach_limits={"ebs": 1}), pod("old", node="node", volumes=[Volume("v", "ebs")])]
    assert faults(problem(full, pod(volumes=[Volume("v", "ebs")])), "node") == ""
    assert "attach limit" in faults(problem(full, pod(volumes=[Volume("w", "ebs")])), "node")


def test_shared_memory_is_charged_once_per_namespace():
    def sharer(name, namespace):
        return pod(name, 0.1, namespace=namespace, shared_memory={"cache": 3 * 2**30})

    assert faults(problem(sharer("p", "one"), sharer("q", "one")), "x x", x="s:a") == ""
    assert "allocatable memory" in faults(problem(sharer("p", "one"), sharer("q", "two")), "x x", x="s:a")


def test_device_requests_must_pack_into_bins():
    rings = instance_type("l", 8, 16, 4, other={RING: 8}, bins={RING: Bins(4)})

    def asking(*sizes):
        wanting = [pod(f"p{index}", other={RING: size}) for index, size in enumerate(sizes)]
        return faults(problem(rings, wanting), "x " * len(sizes), x="l:a")

    assert asking(3, 3, 1, 1) == asking(8) == ""
    assert "bins of example.com/card" in asking(3, 3, 2)
    assert "not a size" in asking(5)


def test_a_gang_is_whole_and_within_one_domain():
    members = pods(2)
    gang = Gang("g", tuple(each.uid for each in members), ZONE)
    question = problem(members, gangs=[gang])
    assert faults(question, "x y", x="s:a", y="s:a", domains={"g": "a"}) == faults(question, "- -") == ""
    assert "only 1 of its 2" in faults(question, "x -", x="s:a", domains={"g": "a"})
    assert "not within one" in faults(question, "x y", x="s:a", y="s:a s:b", domains={"g": "a"})
    assert "the plan says b" in faults(question, "x x", x="s:a", domains={"g": "b"})
    fixed = problem(members, gangs=[replace(gang, topology_value="b")])
    assert "not within one" in faults(fixed, "x x", x="s:a", domains={"g": "a"})
    preferred = problem(members, gangs=[replace(gang, topology_required=False)])
    assert faults(preferred, "x y", x="s:a", y="s:b") == ""


def spreading(count, key=ZONE, **fields):
    return pods(count, cpu=0.1, labels=WEB, spreads=[spread(key, WEB, **fields)])


def test_a_purchase_counts_unlaunched_zones_and_a_host_does_not():
    assert "skew" in faults(problem(spreading(2)), "x x", x="s:a")
    assert faults(problem(spreading(2), node()), "node node") == ""
    assert "skew" in faults(problem(spreading(2, min_domains=2), node()), "node node")
    assert faults(problem(spreading(2), instance_type("s", 2, 4, 1, zones="a")), "x x", x="s:a") == ""


def test_the_least_over_hostnames_is_zero_only_for_a_purchase():
    assert "skew" in faults(problem(spreading(3, HOSTNAME)), "x y x", x="s:a", y="s:a")
    assert faults(problem(spreading(3, HOSTNAME), node("x"), node("y")), "x y x") == ""


def test_spread_depends_on_the_order_and_on_every_choice():
    three = {"x": "s:a", "y": "s:b", "z": "s:c"}
    assert faults(problem(spreading(4)), "x y z x", **three) == ""
    assert "skew" in faults(problem(spreading(4)), "x x y z", **three)
    assert "skew" in faults(problem(spreading(2)), "x y", x="s:a s:c", y="s:b s:c")


def test_spread_obeys_its_node_policies():
    hosts = [node("x"), node("y", zone="b", taints=[Taint("busy")])]
    assert "skew" in faults(problem(spreading(2), hosts), "x x")
    assert faults(problem(spreading(2, honor_taints=True), hosts), "x x") == ""
    for honor, fault in (True, ""), (False, "skew"):
        rules = [spread(ZONE, WEB, honor_affinity=honor)]
        found = faults(problem(pods(2, labels=WEB, spreads=rules, node_selector={ZONE: "a"}), hosts), "x x")
        assert fault in found
        assert bool(found) == bool(fault)
    assert "no rack to spread over" in faults(problem(spreading(1, "rack"), hosts), "x")


def test_spread_counts_neither_terminating_pods_nor_any_for_an_empty_selector():
    hosts = [node("x"), node("y", zone="b")]
    assert "skew" in faults(problem(spreading(1), hosts, pod("old", labels=WEB, node="x")), "x")
    assert faults(problem(spreading(1), hosts, pod("old", labels=WEB, node="x", deleted=1.0)), "x") == ""
    assert faults(problem(pods(3, spreads=[Spread(ZONE, Selector())]), hosts), "x x x") == ""


def test_affinity_needs_one_pod_that_matches_every_term():
    follower = pod(affinity=[term(ZONE, DB), term(ZONE, {"tier": "gold"})])
    halves = [pod("db", labels=DB, node="node"), pod("gold", labels={"tier": "gold"}, node="node")]
    whole = pod("db", labels=DB | {"tier": "gold"}, node="node")
    assert "affinity" in faults(problem(follower, node(), halves), "node")
    assert faults(problem(follower, node(), whole), "x", x="s:a") == ""
    assert "affinity" in faults(problem(follower, node(), whole), "x", x="s:a s:b")


def test_only_the_first_of_its_kind_may_start_anywhere():
    question = problem(pods(2, labels=WEB, affinity=[term(ZONE, WEB)]))
    assert faults(question, "x x", x="s:a s:b") == faults(question, "x y", x="s:b", y="s:b") == ""
    assert "affinity" in faults(question, "x y", x="s:a", y="s:b")
    assert "affinity" in faults(question, "x y", x="s:a s:b", y="s:a")


def test_anti_affinity_works_both_ways_and_sees_daemons_and_terminating_pods():
    loner = pod("loner", anti_affinity=[term(HOSTNAME, DB)])
    assert "another pod's" in faults(problem(loner, pod(labels=DB)), "x x", x="s:a")
    assert "anti-affinity" in faults(problem(loner, daemon(labels=DB)), "x", x="s:a")
    assert "anti-affinity" in faults(problem(loner, node(), pod(labels=DB, node="node", deleted=1.0)), "node")


def test_terms_reach_other_namespaces_only_when_they_say_so():
    def found(**fields):
        loner = pod("loner", anti_affinity=[term(ZONE, DB, **fields)])
        other = pod(labels=DB, namespace="shop", node="node")
        return faults(problem(loner, other, node(), namespaces={"shop": FrozenMap(team="x")}), "node")

    assert found() == found(namespace_selector=selector(team="y")) == ""
    assert "anti-affinity" in found(namespaces=("shop",))
    assert "anti-affinity" in found(namespace_selector=selector(team="x"))
