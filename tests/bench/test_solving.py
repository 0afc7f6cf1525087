"""`provisor bench`: its generator, figures and floor. Nothing here depends on how long a solve takes."""

import json
import pstats
from collections import Counter

import pytest
from typer.testing import CliRunner

from provisor.bench import solving, workloads
from provisor.bench.workloads import Mix, mixed, services
from provisor.cli.main import app
from provisor.model.errors import ProvisorError
from provisor.model.keys import HOSTNAME, ZONE
from provisor.simulate.arrival import arrival
from tests.solver.checked import solved


def bench(*flags):
    return CliRunner().invoke(app, ["bench", "--types=20", "--runs=1", *flags])


def rules(question):
    return Counter(
        (kind, rule.key)
        for pod in question.pods
        for kind in ("spreads", "affinity", "anti_affinity")
        for rule in getattr(pod.spec, kind)
    )


def test_each_mix_has_its_shares_of_rules():
    plain, seed, modern = (mixed(mix, 72, 400, 1) for mix in Mix)
    spreads = [("spreads", ZONE), ("spreads", HOSTNAME)]
    assert rules(plain) == {}
    assert rules(seed) == dict.fromkeys([*spreads, ("affinity", ZONE), ("affinity", HOSTNAME)], 10)
    assert rules(modern) == dict.fromkeys([*spreads, ("affinity", ZONE), ("anti_affinity", HOSTNAME)], 14)
    assert [pod.spec.requests for pod in plain.pods] == [pod.spec.requests for pod in seed.pods]
    assert (len(modern.pods), len(modern.pools[0].types)) == (72, 400)


def test_a_seed_gives_the_same_problem_in_new_objects():
    first, second = (mixed(Mix.SEED, 50, 5, 1) for _ in range(2))
    assert first == second != mixed(Mix.SEED, 50, 5, 2)
    assert first.pools[0].types is not second.pools[0].types


@pytest.mark.parametrize("mix", Mix)
def test_every_pod_of_a_mix_gets_a_place_that_the_verifier_accepts(mix):
    assert len(solved(mixed(mix, 300, 400, 42)).homes) == 300


def test_every_pod_of_the_services_gets_a_place_that_the_verifier_accepts():
    assert len(solved(services(300, 42)).homes) == 300


def test_occupancy_is_over_all_machines():
    assert solving.occupancy([2, 4, 4, 4, 5, 5, 7, 9]) == solving.Occupancy(2, 9, 5.0, 2.0)


def test_json_has_a_case_for_each_mix_and_size():
    done = bench("--pods=1", "--pods=50", "-o", "json")
    cases = json.loads(done.stdout)["cases"]
    assert [(case["mix"], case["pods"]) for case in cases] == [(mix, size) for mix in Mix for size in (1, 50)]
    for case in cases:
        assert case["podsPerSecond"] == pytest.approx(case["pods"] / case["solveSeconds"])
        assert case["machines"] * case["podsPerMachine"]["mean"] == pytest.approx(case["placed"])
        assert case["costPerHour"] == pytest.approx(case["lowerBoundPerHour"] * (1 + case["gap"]))


def test_the_floor_holds_only_above_a_hundred_pods(monkeypatch):
    monkeypatch.setattr(solving, "FLOOR", float("inf"))
    assert bench("--mix=plain", "--pods=100").exit_code == 0
    slow = bench("--mix=plain", "--pods=101")
    assert isinstance(slow.exception, ProvisorError)
    assert "plain with 101 pods" in str(slow.exception)
    assert "PODS/S" in slow.stdout


def test_profiles_show_the_solver(tmp_path):
    assert bench("--mix=seed", "--pods=50", "--profile", f"--profile-dir={tmp_path / 'new'}").exit_code == 0
    assert "solve" in pstats.Stats(str(tmp_path / "new/solve.cpuprofile")).get_stats_profile().func_profiles
    assert (tmp_path / "new/solve.heapprofile").read_text().startswith("50 pods")


@pytest.mark.parametrize("flag", ["--pods=0", "--pods=1000000", "--mix=other", "--runs=0"])
def test_a_wrong_flag_is_refused(flag):
    assert bench(flag).exit_code == 2


def test_the_consolidation_benchmark_finds_nodes_to_remove():
    done = bench("consolidation", "--pods=200", "--nodes=30", "--runs=1", "-o", "json")
    (case,) = json.loads(done.stdout)["cases"]
    assert case["pods"] == 200
    assert case["nodes"] >= 30
    assert case["nodesLeaving"] > 0


def test_the_arrival_benchmark_settles_a_cluster_and_decides_as_afresh():
    timing = arrival(workloads.services(300, 1), arrivals=2)
    assert timing.pods == 300 and timing.nodes > 1
    assert min(timing.pending_milliseconds, timing.bound_milliseconds, timing.afresh_milliseconds) > 0


def test_the_scale_benchmark_solves_for_few_and_for_many():
    few, many = json.loads(bench("scale", "--pods=900", "--runs=1", "-o", "json").stdout)["cases"]
    assert (few["pods"], many["pods"]) == (30, 900)
    assert 0 < few["machines"] < many["machines"] and many["gap"] < 0.05


def test_the_replay_benchmark_counts_decisions():
    (case,) = json.loads(bench("simulate", "--days=0.1", "-o", "json").stdout)["cases"]
    assert case["decisions"] > 10
    assert case["millisecondsPerDecision"] == pytest.approx(1000 * case["cpuSeconds"] / case["decisions"])
