"""Hard spreads over pods that cannot all go to the same domains. The verifier checks each plan's order."""

from collections import Counter
from itertools import product

import pytest

from provisor.model.keys import HOSTNAME, ZONE
from provisor.model.plan import Gang
from provisor.model.pods import Volume
from tests.builders import TYPES, instance_type, limits, node, pod, pods, provisioner, spread
from tests.solver.checked import attempt, solved, where

DB = {"app": "db"}


def replicas(places, key=ZONE, skew=1, name="db", **fields):
    """One pod for each place: its volume lies in one of those domains, or anywhere for `*`."""
    rules = [spread(key, DB, max_skew=skew)]
    return [
        pod(
            f"{name}-{n}",
            labels=DB,
            spreads=rules,
            volumes=[Volume(f"{name}-{n}", terms=() if place == "*" else (where(key, "In", *place),))],
            **fields,
        )
        for n, place in enumerate(places)
    ]


def test_a_zone_gets_its_second_pod_only_after_the_other_zones_their_first():
    outcome = solved(replicas("ccb"))
    assert [outcome.zone_of(each.pod.name) for each in outcome.plan.placements][2] == "c"
    assert outcome.cost == 2


@pytest.mark.parametrize("skew", [1, 2])
def test_every_layout_of_volumes_within_the_skew_comes_back_from_zero(skew):
    for counts in product(range(5), repeat=3):
        used = [count for count in counts if count]
        if used and max(used) - min(used) <= skew:
            places = "".join(zone * count for zone, count in zip("abc", counts, strict=True))
            assert solved(replicas(places, skew=skew)).pods_per_zone() == Counter(places)


@pytest.mark.parametrize(
    ("places", "skew"), [("ccb**", 1), ("cccb***", 1), ("ccc**", 2), (["ab", "ab", "ab", "a", "*", "*"], 1)]
)
def test_pods_that_may_go_anywhere_leave_the_others_their_places(places, skew):
    assert len(solved(replicas(places, skew=skew)).homes) == len(places)


def test_node_selectors_that_the_spread_ignores_fix_zones_as_volumes_do():
    rules = [spread(ZONE, DB, honor_affinity=False)]
    wanting = [pods(2, zone, labels=DB, spreads=rules, node_selector={ZONE: zone}) for zone in "abc"]
    assert solved(wanting).pods_per_zone() == {"a": 2, "b": 2, "c": 2}


def test_a_device_that_one_zone_sells_fixes_the_zone_as_a_volume_does():
    only_in_c = instance_type("g", 8, 16, 9, gpu=2, zones="c")
    outcome = solved(TYPES, only_in_c, replicas("**", name="gpu", gpu=1), replicas("**"))
    assert outcome.pods_per_zone() == {"a": 1, "b": 1, "c": 2}


def test_local_volumes_keep_their_hosts_under_a_spread_over_hostnames():
    hosts = [node("x", cpu=8), node("y", cpu=8)]
    free = replicas("*", HOSTNAME, name="new", cpu=2)
    assert solved(hosts, free, replicas("xx", HOSTNAME)).homes["new-0"] == "y"


def test_pods_of_several_priorities_share_one_order():
    solved(replicas("cc", name="urgent", priority=10), replicas("b"))


def test_a_pod_that_is_only_counted_comes_before_those_that_need_its_count():
    solved(replicas("cc"), pod("other", labels=DB, node_selector={ZONE: "b"}))


def test_the_order_is_found_under_a_limit():
    assert len(solved(provisioner(limits=limits(nodes=3)), replicas("aabbcc")).machines) == 3


def test_a_gang_is_placed_in_that_order_or_not_at_all():
    def placed(places):
        members = replicas(places)
        return len(attempt(members, gangs=[Gang("db", tuple(each.uid for each in members))]).homes)

    assert (placed("ccb"), placed("ccccbb")) == (3, 0)


def test_volumes_beyond_the_skew_leave_out_only_the_excess():
    outcome = attempt(replicas("aaaabbcc"))
    assert outcome.pods_per_zone() == {"a": 3, "b": 2, "c": 2}
    assert ["spread" in reason for reason in outcome.unplaced.values()] == [True]
