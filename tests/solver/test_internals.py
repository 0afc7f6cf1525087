"""The solver's own machinery: its cache, its encodings, and the quality of its packing and bound."""

import random
import subprocess
import sys
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from provisor.model.catalog import Offering
from provisor.model.keys import ALIASES, ARCH, HOSTNAME, INSTANCE_TYPE, OS, PROVISIONER, ZONE
from provisor.model.plan import Gang
from provisor.model.template import node_labels
from provisor.model.values import FrozenMap
from provisor.solver import lower_bound, pod_fits, solve
from provisor.solver.arrays import classes, row_classes
from provisor.solver.market import Listing
from provisor.solver.sizing import bin_weights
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
    spread,
    term,
)
from tests.solver.checked import attempt, solved
from tests.solver.generator import random_problem

WEB = {"app": "web"}
FAMILIES = [
    instance_type(f"{family}{cpu}", cpu, cpu * gib, round(cpu * price, 4), slots=250)
    for family, gib, price in [("c", 2, 0.04), ("m", 4, 0.046), ("r", 8, 0.06)]
    for cpu in (2, 4, 8, 16, 32, 64)
]


def test_kernels_stay_within_their_arrays_and_agree_with_plain_python():
    """Compiled code checks no index, so the same problems are also solved with the compiler turned off."""
    script = (
        "from provisor.solver import solve; from tests.solver.generator import random_problem;"
        "print([len(solve(random_problem(seed, most_pods=5)).placements) for seed in range(8)])"
    )
    plain = subprocess.run(
        ["env", "NUMBA_DISABLE_JIT=1", sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    compiled = [len(solve(random_problem(seed, most_pods=5)).placements) for seed in range(8)]
    assert plain.stdout.strip() == str(compiled), plain.stderr


@pytest.mark.parametrize(
    "key", [ZONE, OS, ARCH, INSTANCE_TYPE, PROVISIONER, "rack", "team", "none", *ALIASES]
)
def test_label_columns_say_what_a_node_would_have(key):
    places = (Offering("a"), Offering("b", labels=FrozenMap(rack="2")))
    kinds = (
        instance_type("x", 2, 4, 1, offerings=places, labels={ARCH: "arm64", "rack": "1", OS: "windows"}),
        instance_type("y", 2, 4, 1, offerings=places),
    )
    own = {"team": "ml", "rack": "0"}
    column = Listing(kinds).label(key, "pool", own)
    expected = [node_labels("pool", own, kind, each).get(key) for kind in kinds for each in places]
    assert [column.values[code] for code in column.codes] == expected


@pytest.mark.parametrize("size", [5, 500])
def test_rows_are_numbered_alike_however_many_there_are(size):
    table = np.random.default_rng(1).integers(-1, 2, (size, 45))
    table[-1] = table[0]
    expected = np.unique(table, axis=0, return_inverse=True)[1].ravel().tolist()
    assert classes(table.T, size).tolist() == expected
    assert row_classes(table * 2**54).tolist() == expected


@pytest.mark.parametrize("size", [4, 6, 8])
def test_requests_whose_weights_fit_two_bins_can_really_be_put_in_them(size):
    for asked in combinations_with_replacement(range(1, size + 1), 4):
        weights = bin_weights(size, set(asked))
        if max(sum(asked), sum(weights[each] for each in asked)) <= 2 * size:
            halves = (sum(each for at, each in enumerate(asked) if way >> at & 1) for way in range(16))
            assert any(max(half, sum(asked) - half) <= size for half in halves), asked


def gap(question):
    plan = solve(question)
    assert plan.unplaced == ()
    return plan.cost / lower_bound(question, plan) - 1


def test_pods_that_all_differ_in_size_come_close_to_the_bound():
    dice = random.Random(1)
    unlike = [pod(f"p{n}", dice.uniform(0.1, 4), dice.uniform(0.1, 12)) for n in range(400)]
    assert 0 <= gap(problem(FAMILIES, daemon(cpu=0.25), unlike)) < 0.03


def test_services_that_spread_and_repel_come_close_to_the_bound():
    dice, services = random.Random(2), []
    for n in range(60):
        own = {"app": str(n)}
        rules = {"spreads": [spread(ZONE, own)], "anti_affinity": [term(HOSTNAME, own)] * (n % 2)}
        size = {"cpu": dice.choice([0.25, 0.5, 1, 2]), "gib": dice.choice([0.5, 2, 8])}
        services += pods(dice.randint(2, 9), f"s{n}", labels=own, **size, **rules)
    question = problem(FAMILIES, daemon(cpu=0.25), services)
    solved(question)
    assert 0 <= gap(question) < 0.06


@pytest.mark.parametrize(
    "demand",
    [
        pod(cpu=0.1),
        pods(5, cpu=1.5),
        pods(5, cpu=0.1, labels=WEB, anti_affinity=[term(HOSTNAME, WEB)]),
        pods(3, cpu=0.1, labels=WEB, spreads=[spread(ZONE, WEB)]),
    ],
)
def test_the_bound_knows_what_keeps_pods_from_sharing_a_machine(demand):
    assert gap(problem(S, demand)) == pytest.approx(0, abs=1e-5)


def test_uids_and_ages_do_not_change_the_machines():
    dice = random.Random(3)
    demand = [pod(f"p{n}", dice.choice([0.3, 1, 2.5]), dice.choice([1, 3, 7])) for n in range(100)]
    renamed = [replace(each, uid=str(dice.random()), created=dice.random()) for each in demand]
    assert solve(problem(FAMILIES, renamed)).machines == solve(problem(FAMILIES, demand)).machines


def test_under_a_limit_more_pods_are_served_and_of_equals_the_oldest():
    small = [pod(f"small-{n}", 1, created=-n) for n in range(10)]
    outcome = attempt(provisioner(limits=limits(cpu=8)), pod("large", 8), small)
    assert sorted(outcome.unplaced) == ["large", "small-0", "small-1"]


def test_a_gang_that_a_limit_cuts_short_is_told_of_that_limit():
    members = pods(6, cpu=2)
    gang = Gang("g", tuple(each.uid for each in members))
    outcome = attempt(S, provisioner(limits=limits(cpu=8)), members, gangs=[gang])
    assert all("limit on cpu" in reason for reason in outcome.unplaced.values())


def test_min_values_over_zones_is_named_when_it_keeps_a_spreading_pod_out():
    owner = provisioner(requirements=[require(ZONE, "Exists", min_values=2)])
    assert "minValues" in attempt(owner, pod(labels=WEB, spreads=[spread(ZONE, WEB)])).unplaced["pod"]


def test_replicas_that_prefer_to_be_apart_use_the_machines_that_are_bought_anyway():
    apart = pods(4, "web", labels=WEB, preferred_anti_affinity=[term(HOSTNAME, WEB, weight=1)])
    outcome = solved(FAMILIES[2], apart, pods(28))
    assert len({outcome.homes[each.name] for each in apart}) == len(outcome.machines) == 4


def test_pod_fits_names_what_stands_in_the_way_on_one_host():
    question = problem(node("x", cpu=2), node("y"), pod("old", labels=WEB, node="x"))
    assert pod_fits(question, pod(), "x") is None
    assert "cpu 500m" in pod_fits(question, pod(cpu=1.5), "x").message
    assert "node selector" in pod_fits(question, pod(node_selector={HOSTNAME: "y"}), "x").message
    assert "anti-affinity" in pod_fits(question, pod(anti_affinity=[term(HOSTNAME, WEB)]), "x").message
