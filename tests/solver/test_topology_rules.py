"""Spread and (anti-)affinity. Types s, m and l have 2, 4 and 8 CPUs at 0.5 per CPU, in zones a to c."""

from msgspec.structs import replace

from provisor.model.catalog import Offering
from provisor.model.keys import CAPACITY_TYPE, HOSTNAME, ZONE
from provisor.model.labels import Selector, Taint
from provisor.model.pods import Spread, Volume
from provisor.model.values import FrozenMap
from tests.builders import (
    S,
    daemon,
    instance_type,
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
from tests.solver.checked import attempt, solved, where

WEB, DB = {"app": "web"}, {"app": "db"}
IN_A = provisioner(requirements=[require(ZONE, "In", "a")])
NOTHING_FOR_SALE = provisioner(requirements=[require(ZONE, "In", "nowhere")])


def web(count, key=ZONE, cpu=0.1, rule=None, **fields):
    return pods(count, cpu=cpu, labels=WEB, spreads=[spread(key, WEB, **(rule or {}))], **fields)


def old(name, on, labels=WEB, **fields):
    return pod(name, 0.1, labels=labels, node=on, **fields)


def test_a_zone_spread_buys_in_every_zone_that_the_pod_could_be_given():
    assert solved(web(6)).pods_per_zone() == {"a": 2, "b": 2, "c": 2}


def test_a_larger_skew_is_used_to_buy_less():
    assert solved(web(4, rule={"max_skew": 2})).types == ["s", "s"]


def test_a_spread_evens_out_the_pods_that_already_run():
    outcome = solved(node(cpu=0.2), old("x", "node"), old("y", "node"), web(4))
    assert outcome.pods_per_zone() == {"b": 2, "c": 2}


def test_a_pod_that_its_own_spread_does_not_select_adds_nothing_to_the_count():
    assert solved(pods(6, cpu=0.1, spreads=[spread(ZONE, WEB)])).types == ["s"]


def test_null_and_empty_spread_selectors_count_no_pod():
    for nobody in None, Selector():
        assert solved(pods(3, cpu=0.1, labels=WEB, spreads=[Spread(ZONE, nobody)])).types == ["s"]


def test_a_spread_counts_its_own_namespace_only():
    strangers = [old(f"old-{n}", "x", namespace="shop") for n in range(2)]
    assert solved(node("x"), node("y", cpu=0.05, zone="b"), strangers, web(1)).homes == {"pod-0": "x"}


def test_two_spreads_hold_at_once():
    places = tuple(Offering(zone, kind, 1) for zone in "ab" for kind in ("spot", "on-demand"))
    rules = [spread(ZONE, WEB), spread(CAPACITY_TYPE, WEB)]
    outcome = solved(replace(S, offerings=places), pods(8, cpu=0.1, labels=WEB, spreads=rules))
    assert outcome.pods_per_zone() == {"a": 4, "b": 4}


def test_a_zone_that_cannot_launch_is_no_domain():
    sold_out = replace(S, offerings=(*S.offerings[:2], Offering("c", price=1, available=False)))
    assert solved(sold_out, web(4)).pods_per_zone() == {"a": 2, "b": 2}


def test_a_zone_of_a_provisioner_that_the_pod_cannot_use_is_no_domain():
    other = provisioner("other", requirements=[require(ZONE, "In", "b")], taints=[Taint("private")])
    assert solved(IN_A, other, web(3)).types == ["s"]


def test_a_zone_where_no_type_holds_the_pod_is_no_domain():
    big = instance_type("big", 8, 16, 4, zones="a")
    assert solved(S, big, web(2, cpu=3)).types == ["big"]


def test_a_zone_that_its_volume_rules_out_does_not_strand_a_spreading_pod():
    in_a = [Volume("v", terms=(where(ZONE, "In", "a"),))]
    assert solved(web(2, volumes=in_a)).zones == ["a"]


def test_on_existing_nodes_only_existing_nodes_are_domains():
    assert solved(node(), web(3)).machines == ()


def test_min_domains_makes_the_first_zone_wait_for_others():
    assert solved(node(), web(3, rule={"min_domains": 3})).zones == ["b", "c"]


def test_spreads_that_differ_only_in_min_domains_are_kept_apart():
    content, demanding = (spread(ZONE, WEB, min_domains=count) for count in (1, 2))
    wanting = [
        pod("content", labels=WEB, spreads=[content]),
        pod("demanding", labels=WEB, spreads=[demanding]),
    ]
    outcome = attempt(IN_A, node(), old("first", "node"), wanting)
    assert (outcome.homes, list(outcome.unplaced)) == ({"content": "node"}, ["demanding"])


def test_ignoring_node_affinity_widens_the_minimum():
    def placed(honor):
        wanting = web(3, rule={"honor_affinity": honor}, node_selector={ZONE: "a"})
        return len(attempt(node("x"), node("y", zone="b"), wanting).homes)

    assert (placed(True), placed(False)) == (3, 1)


def test_a_tainted_node_is_a_domain_unless_taints_are_honoured():
    def placed(honor):
        hosts = [node("x"), node("y", zone="b", taints=[Taint("busy")])]
        return len(attempt(IN_A, hosts, web(3, rule={"honor_taints": honor})).homes)

    assert (placed(True), placed(False)) == (3, 1)


def test_a_draining_node_is_still_a_domain():
    question = problem(IN_A, node("x"), node("y", zone="b"), web(3))
    staying, draining = question.hosts
    assert len(attempt(replace(question, hosts=(staying, replace(draining, closed=True)))).homes) == 1


def test_a_node_needs_all_the_hard_keys_to_be_a_domain():
    hosts = [node("x", labels={"rack": "1"}), node("y", zone="b")]
    wanting = pods(3, labels=WEB, spreads=[spread(ZONE, WEB), spread("rack", WEB)])
    assert set(solved(hosts, wanting).homes.values()) == {"x"}


def test_a_spread_over_a_key_that_no_node_has_is_explained():
    assert "rack" in attempt(node(), web(1, "rack")).unplaced["pod-0"]


def test_the_least_over_hostnames_is_real_on_existing_nodes():
    assert solved(node("x"), node("y"), web(6, HOSTNAME)).pods_per_node() == [3, 3]


def test_the_least_over_hostnames_is_zero_when_buying():
    assert solved(web(5, HOSTNAME, rule={"max_skew": 2})).types == ["s"] * 3


def test_zonal_anti_affinity_gains_every_zone_in_one_round():
    outcome = attempt(pods(4, labels=WEB, anti_affinity=[term(ZONE, WEB)]))
    assert outcome.zones == ["a", "b", "c"]
    (reason,) = outcome.unplaced.values()
    assert "anti-affinity" in reason


def test_anti_affinity_by_hostname_gives_each_pod_a_node_that_others_share():
    loners = pods(3, "loner", labels=WEB, anti_affinity=[term(HOSTNAME, WEB)])
    assert solved(loners, pods(3)).types == ["s"] * 3


def test_the_anti_affinity_of_a_running_pod_keeps_newcomers_away():
    guard = old("guard", "node", labels={}, anti_affinity=[term(ZONE, WEB)])
    assert solved(node(), guard, pod(labels=WEB)).zones in (["b"], ["c"])


def test_the_anti_affinity_of_a_planned_pod_keeps_others_away():
    outcome = solved(pod("guard", anti_affinity=[term(ZONE, WEB)]), pod(labels=WEB))
    assert outcome.zone_of("guard") != outcome.zone_of("pod")


def test_anti_affinity_does_not_bind_on_a_node_without_the_key():
    assert solved(pods(2, labels=WEB, anti_affinity=[term("rack", WEB)])).types == ["s"]


def test_terms_see_the_namespaces_that_they_name_or_select():
    def shares_the_node(**fields):
        things = [node(), old("db", "node", DB, namespace="shop")]
        loner = pod(anti_affinity=[term(HOSTNAME, DB, **fields)])
        known = {"shop": FrozenMap(team="x"), "default": FrozenMap()}
        return not solved(things, loner, namespaces=known).machines

    assert shares_the_node()
    assert shares_the_node(namespace_selector=selector(team="y"))
    assert not shares_the_node(namespaces=("shop",))
    assert not shares_the_node(namespace_selector=selector(team="x"))
    assert not shares_the_node(namespace_selector=Selector())


def test_affinity_follows_a_running_pod_into_its_zone():
    assert solved(node(cpu=0.1, zone="c"), old("db", "node", DB), pod(affinity=[term(ZONE, DB)])).zones == [
        "c"
    ]


def test_affinity_follows_a_pod_of_the_same_plan_onto_its_node():
    outcome = solved(pods(2, cpu=3, affinity=[term(HOSTNAME, DB)]), pod("db", labels=DB))
    assert outcome.types == ["l"]
    assert outcome.plan.placements[0].pod.name == "db"


def test_a_chain_of_affinities_is_placed_in_one_round():
    links = [
        pod(f"link-{n}", 4 - n, labels={"link": str(n)}, affinity=[term(ZONE, {"link": str(n + 1)})])
        for n in range(3)
    ]
    assert set(solved(links, pod("end", 0.5, labels={"link": "3"}, node_selector={ZONE: "b"})).zones) == {"b"}


def test_affinity_with_nobody_to_follow_buys_nothing():
    outcome = attempt(pod(affinity=[term(ZONE, DB)]))
    assert outcome.machines == ()
    assert "affinity" in outcome.unplaced["pod"]


def test_one_pod_must_match_all_the_terms():
    halves = [old("db", "node", DB), old("gold", "node", {"tier": "gold"})]
    follower = pod(affinity=[term(ZONE, DB), term(ZONE, {"tier": "gold"})])
    assert list(attempt(node(), halves, follower).unplaced) == ["pod"]


def test_a_pod_does_not_start_afresh_when_its_kind_is_out_of_reach():
    follower = pod(labels=WEB, affinity=[term(ZONE, WEB)], node_selector={ZONE: "b"})
    assert list(attempt(node(zone="a"), old("first", "node"), follower).unplaced) == ["pod"]


def test_a_group_starts_in_a_zone_that_can_hold_all_of_it():
    together = {"labels": WEB, "affinity": [term(ZONE, WEB)]}
    only_in_c = instance_type("g", 8, 16, 9, gpu=1, zones="c")
    outcome = solved(S, only_in_c, pod("head", 2, **together), pod("trainer", 1, gpu=1, **together))
    assert outcome.zones == ["c"]


def test_a_group_that_shares_a_hostname_gets_a_node_large_enough_for_all():
    assert solved(node(cpu=2), pods(7, labels=WEB, affinity=[term(HOSTNAME, WEB)])).types == ["l"]


def test_terminating_pods_count_for_affinity_and_not_for_spread():
    hosts = [node("x"), node("y", cpu=0.05, zone="b"), old("leaving", "x", deleted=1.0)]
    assert solved(NOTHING_FOR_SALE, hosts, web(1)).homes == {"pod-0": "x"}
    assert solved(NOTHING_FOR_SALE, hosts, pod(affinity=[term(HOSTNAME, WEB)])).homes == {"pod": "x"}
    assert attempt(NOTHING_FOR_SALE, hosts, pod(anti_affinity=[term(HOSTNAME, WEB)])).homes == {}


def test_the_daemons_of_a_planned_machine_count_for_affinity():
    cache = daemon(labels=DB, node_selector={ZONE: "b"})
    assert solved(cache, pod(affinity=[term(HOSTNAME, DB)])).zones == ["b"]
    assert attempt(daemon(labels=DB), pod(anti_affinity=[term(HOSTNAME, DB)])).machines == ()
