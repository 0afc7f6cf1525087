"""Rules between a pod and one node. Types s, m and l have 2, 4 and 8 CPUs at 0.5 per CPU, in zones a to c."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.keys import ARCH, HOSTNAME, INSTANCE_TYPE, ZONE
from provisor.model.labels import NodeTerm, Taint, Toleration
from provisor.model.pods import HostPort, Owner, Volume
from tests.builders import (
    TYPES,
    M,
    S,
    daemon,
    instance_type,
    node,
    pod,
    pods,
    problem,
    provisioner,
    require,
    resources,
)
from tests.solver.checked import attempt, solved, where

OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"


def test_existing_nodes_are_filled_before_anything_is_bought():
    outcome = solved(node(cpu=4), pod("old", 1, node="node"), pods(5))
    assert list(outcome.homes.values()).count("node") == 3
    assert outcome.types == ["s"]


def test_a_pod_that_no_offering_holds_gets_a_node_before_those_that_can_be_bought_for():
    kind = instance_type("cards", 4, 8, 1, gpu=2)
    others = pods(2, "small", cpu=2, gpu=2)
    outcome = solved(node(cpu=8, gpu=2), provisioner(), pod("large", 7, gpu=1), others, kind)
    assert outcome.homes["large"] == "node" and outcome.types == ["cards", "cards"]


def test_the_reason_names_the_provisioner_that_came_nearest_among_many():
    teams = [provisioner(name, labels={"team": name}) for name in "abcdefg"]
    outcome = attempt(teams, pod(cpu=100, node_selector={"team": "g"}))
    assert outcome.unplaced["pod"].startswith("Provisioner g: the pod needs cpu 100")


def test_closed_and_cordoned_hosts_take_nothing():
    question = problem(node("closed"), node("cordoned", unschedulable=True), pod())
    closed, cordoned = question.hosts
    assert solved(replace(question, hosts=(replace(closed, closed=True), cordoned))).types == ["s"]


def test_a_node_that_is_overfull_in_memory_still_takes_a_pod_that_asks_for_none():
    assert solved(node(gib=8), pod("old", 1, gib=9, node="node"), pod()).homes == {"pod": "node"}


@pytest.mark.parametrize("name", ["hugepages-2Mi", "ephemeral-storage", "example.com/fpga"])
def test_any_named_resource_is_sized(name):
    rich = instance_type("rich", 8, 16, 5, other={name: 2**33})
    assert solved(TYPES, rich, pods(3, other={name: 2**32})).types == ["rich", "rich"]


def test_sizes_are_exact_to_the_byte_and_the_millicore():
    assert solved(S, pods(2, cpu=1, gib=2)).types == ["s"]
    assert solved(S, pod("p", 1, 2), pod("q", 1, other={"memory": 2**31 + 1})).types == ["s", "s"]
    assert solved(S, pod("p", 1), pod("q", 1.001)).types == ["s", "s"]


def test_pod_slots_run_out():
    assert solved(instance_type("s", 2, 4, 1, slots=3), daemon(), pods(5, cpu=0.1)).types == ["s"] * 3


def test_a_pod_too_large_for_any_type_is_told_which_resource():
    outcome = attempt(pod("huge", gib=17), pod("small"))
    assert "memory" in outcome.unplaced["huge"]
    assert outcome.types == ["s"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (("In", "5"), "five"),
        (("NotIn", "3"), "bare"),
        (("Exists",), "three"),
        (("DoesNotExist",), "bare"),
        (("Gt", "3"), "five"),
        (("Lt", "4"), "three"),
    ],
)
def test_each_operator_meets_a_label_that_a_type_may_lack(rule, expected):
    kinds = [
        instance_type("bare", 2, 4, 1),
        instance_type("three", 2, 4, 2, labels={"generation": "3"}),
        instance_type("five", 2, 4, 3, labels={"generation": "5"}),
    ]
    assert solved(kinds, pod(node_terms=[where("generation", *rule)])).types == [expected]


def test_any_term_of_a_node_affinity_may_match():
    impossible, feasible = where(ZONE, "In", "z"), where(ZONE, "In", "b")
    for terms in [impossible, feasible], [feasible, impossible]:
        assert solved(pod(node_terms=terms)).zones == ["b"]


def test_the_cheaper_of_two_terms_wins():
    either = [where(INSTANCE_TYPE, "In", "l"), where(INSTANCE_TYPE, "In", "s")]
    assert solved(pod(node_terms=either)).types == ["s"]


def test_match_fields_name_an_existing_node():
    def named(operator):
        return [NodeTerm(fields=(require("metadata.name", operator, "y"),))]

    assert solved(node("x"), node("y"), pod(node_terms=named("In"))).homes == {"pod": "y"}
    assert solved(node("y"), pod(node_terms=named("NotIn"))).types == ["s"]
    assert attempt(node("y", cpu=0.5), pod(node_terms=named("In"))).machines == ()


def test_a_pod_pinned_to_a_hostname_buys_nothing():
    assert list(attempt(pod(node_selector={HOSTNAME: "gone"})).unplaced) == ["pod"]


def test_a_term_without_requirements_matches_no_node():
    assert list(attempt(node(), pod(node_terms=[NodeTerm()])).unplaced) == ["pod"]


def test_deprecated_labels_select_new_nodes():
    arm = instance_type("arm", 2, 4, 3, labels={ARCH: "arm64"})
    outcome = solved(S, arm, pod(node_selector={OLD_ZONE: "c", "beta.kubernetes.io/arch": "arm64"}))
    assert (outcome.types, outcome.zones) == (["arm"], ["c"])


def test_contradictory_rules_do_not_match_a_node_that_lacks_the_key():
    both = NodeTerm((require("team", "In", "x"), require("team", "In", "y")))
    assert list(attempt(node(), pod(node_terms=[both])).unplaced) == ["pod"]


def test_exists_with_not_in_still_needs_the_key():
    rule = NodeTerm((require("team", "Exists"), require("team", "NotIn", "x")))
    owners = [provisioner("bare"), provisioner("x", labels={"team": "x"})]
    assert list(attempt(owners, pod(node_terms=[rule])).unplaced) == ["pod"]
    owners.append(provisioner("y", labels={"team": "y"}))
    assert solved(owners, pod(node_terms=[rule])).provisioners == ["y"]


def test_bounds_and_not_in_hold_together_for_every_choice():
    kinds = [instance_type(f"g{n}", 2, 4, n, labels={"generation": str(n)}) for n in range(1, 7)]
    rules = [require("generation", *rule) for rule in [("Gt", "1"), ("Lt", "5"), ("NotIn", "2")]]
    (machine,) = solved(kinds, pod(node_terms=[NodeTerm(tuple(rules))])).machines
    assert {choice.instance_type for choice in machine.choices} <= {"g3", "g4"}


def test_pods_choose_among_the_values_of_a_provisioners_own_label():
    owner = provisioner(requirements=[require("team", "In", "x", "y")])
    outcome = solved(owner, pod("p", node_selector={"team": "x"}), pod("q", node_selector={"team": "y"}))
    assert [outcome.machine_of(name).labels["team"] for name in "pq"] == ["x", "y"]


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        (Toleration("gpu", value="yes"), True),
        (Toleration("gpu", value="no"), False),
        (Toleration("gpu", "Exists"), True),
        (Toleration(operator="Exists"), True),
        (Toleration("gpu", "Exists", effect="NoSchedule"), False),
    ],
)
def test_taints_of_nodes_and_provisioners_keep_pods_away(toleration, tolerated):
    taints = [Taint("gpu", "yes", "NoExecute")]
    for things in [provisioner(taints=taints)], [provisioner(taints=taints), node(taints=taints)]:
        outcome = attempt(things, pod(tolerations=[toleration]))
        assert bool(outcome.homes) == tolerated
        assert tolerated or "gpu" in outcome.unplaced["pod"]


def test_prefer_no_schedule_and_startup_taints_never_filter():
    soft = [Taint("spare", effect="PreferNoSchedule")]
    assert solved(node(taints=soft), pod()).homes == {"pod": "node"}
    assert solved(provisioner(taints=soft, startup_taints=[Taint("booting")]), pod()).types == ["s"]


def test_a_daemon_is_charged_only_where_it_will_run():
    on_s = daemon(cpu=1, node_selector={INSTANCE_TYPE: "s"})
    assert solved(on_s, pod(cpu=2)).types == ["m"]
    assert solved(daemon(cpu=1, node_terms=[where(ZONE, "NotIn", "b")]), pod(cpu=2)).zones == ["b"]
    tainted = provisioner(taints=[Taint("gpu")])
    assert solved(tainted, daemon(cpu=1), pod(cpu=2, tolerations=[Toleration("gpu")])).types == ["s"]


def test_daemons_make_one_large_machine_cheaper_than_several_small():
    assert solved(daemon(cpu=1), pods(7)).types == ["l"]


def test_a_host_keeps_room_for_a_daemon_that_has_yet_to_land():
    assert solved(node(cpu=4), daemon(cpu=1), pod(cpu=3.5)).types == ["l"]
    landed = pod("daemon-x", 1, node="node", owner=Owner("DaemonSet", "daemon"))
    assert solved(node(cpu=4), daemon(cpu=1), landed, pod(cpu=3)).machines == ()


@pytest.mark.parametrize(
    ("other", "machines"),
    [
        (HostPort(80), 2),
        (HostPort(80, address="10.0.0.1"), 2),
        (HostPort(80, address="10.0.0.2"), 1),
        (HostPort(80, "UDP"), 1),
        (HostPort(81), 1),
    ],
)
def test_pods_whose_host_ports_clash_are_kept_apart(other, machines):
    first = pod("p", 0.1, host_ports=[HostPort(80, address="10.0.0.1")])
    assert len(solved(first, pod("q", 0.1, host_ports=[other])).machines) == machines


def test_a_host_port_that_is_taken_on_a_host_buys_a_machine():
    web = [HostPort(80)]
    assert solved(node(), pod("old", node="node", host_ports=web), pod(host_ports=web)).types == ["s"]


def test_a_pod_goes_where_all_its_volumes_can_be_reached():
    def volume(name, *zones):
        return Volume(name, terms=tuple(where(ZONE, "In", zone) for zone in zones))

    assert solved(node(zone="a"), pod(volumes=[volume("v", "a", "b"), volume("w", "c", "b")])).zones == ["b"]
    assert "volume" in attempt(pod(volumes=[volume("v", "a"), volume("w", "c")])).unplaced["pod"]


def test_a_local_volume_ties_a_pod_to_its_node():
    local = [Volume("v", terms=(where(HOSTNAME, "In", "y"),))]
    assert solved(node("x"), node("y"), pod(volumes=local)).homes == {"pod": "y"}
    assert attempt(node("y", cpu=0.5), pod(volumes=local)).machines == ()


def test_planned_machines_have_attach_limits_and_shared_volumes_count_once():
    kind = instance_type("s", 2, 4, 1, attach_limits={"ebs": 2})

    def users(*ids):
        return [pod(f"p{index}", 0.1, volumes=[Volume(name, "ebs")]) for index, name in enumerate(ids)]

    assert len(solved(kind, users(*"uvwxy")).machines) == 3
    assert len(solved(kind, users(*"uuuvv")).machines) == 1


def test_a_shared_volume_with_no_driver_counts_against_no_other_drivers_limit():
    plain = [Volume("nfs")]
    there = node("x", cpu=8), pod("old", node="x", volumes=plain)
    new = pods(2, volumes=plain), pods(2, "db", volumes=[Volume("disk", "ebs")])
    assert not solved(*there, *new).machines


def test_an_unmodelled_constraint_is_named_and_buys_nothing():
    outcome = attempt(pod(unmodelled=["spec.resourceClaims"]))
    assert outcome.machines == ()
    assert "spec.resourceClaims" in outcome.unplaced["pod"]


def test_a_machine_reports_the_requests_of_its_pods_and_daemons():
    (machine,) = solved(M, daemon(cpu=0.5), pods(2, gib=1)).machines
    assert machine.requests == resources(cpu=2.5, gib=2, pods=3)


def test_a_new_machine_never_takes_the_name_of_a_host():
    (machine,) = solved(node("default-1", cpu=0.5), pod(node_selector={keys.OS: "linux"})).machines
    assert machine.name != "default-1"
