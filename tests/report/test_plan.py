"""`provisor plan`, from files to what it prints."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from provisor import solver
from provisor.api.files import load
from provisor.cli import compiling
from provisor.cli.main import app
from provisor.model import keys
from provisor.policy.decide import decide
from provisor.report.plan_page import cost_by_namespace
from provisor.report.plans import PlanReport
from provisor.solver.kernels import library
from tests.api.samples import catalog, container, manifest, node, pod, provisioner, save, workload


@pytest.fixture
def plan(tmp_path):
    def plan(*items, flags=(), output="json"):
        path = save(tmp_path, catalog(2, 4), provisioner("general"), *items)
        result = CliRunner().invoke(app, ["plan", str(path), "-o", output, *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if output == "json" else result.stdout

    return plan


def command(*arguments, stdin):
    argv = [sys.executable, "-m", "provisor", "plan", *arguments]
    return subprocess.run(argv, input=stdin, capture_output=True, timeout=600)


def test_every_pending_pod_is_placed_unplaced_or_held(plan):
    result = plan(
        node("old", "2"),
        pod("running", "1", nodeName="old"),
        pod("preempting", "1", status={"nominatedNodeName": "old"}),
        pod("new", "3"),
        pod("huge", "64"),
        pod("gated", schedulingGates=[{"name": "example.com/wait"}]),
        pod("disk", volumes=[{"name": "data", "iscsi": {}}]),
    )
    [machine] = result["machines"]
    expected = {"name": "general-1", "provisioner": "general", "instanceType": "c4", "zone": "a", "price": 4}
    assert machine.items() >= (expected | {"capacityType": "on-demand"}).items()
    assert result["placements"] == [{"pod": "default/new", "node": "general-1"}]
    assert result["held"] == [{"pod": "default/preempting", "node": "old"}]
    assert {each["pod"]: each["code"] for each in result["unplaced"]} == {
        "default/huge": "NoFit",
        "default/gated": "Gated",
        "default/disk": "Unmodelled",
    }
    assert 0 < result["lowerBoundPerHour"] <= result["costPerHour"] == 4


def test_a_full_disk_gets_one_message():
    with Path("/dev/full").open("wb") as full:
        argv = [sys.executable, "-m", "provisor", "catalog"]
        result = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, timeout=600)
    assert result.returncode == 1
    assert result.stderr == b"error: the result cannot be written: No space left on device\n"


def test_an_error_shows_control_characters_as_text():
    twice = catalog(2, 2)
    for each in twice["instanceTypes"]:
        each["name"] = "a\x1b]0;b\x07"
    result = command("-", stdin=json.dumps(twice).encode())
    assert result.returncode == 2
    assert rb"a\x1b]0;b\x07 comes twice" in result.stderr


@pytest.fixture
def first_run(tmp_path, monkeypatch):
    """Plans with no kernel on disk. Gives the notes, and how many compilers have been started so far."""
    solver.warm()
    arguments = ["plan", str(save(tmp_path, catalog(2, 4), provisioner("general"), pod())), "-o", "json"]
    later, started = CliRunner().invoke(app, arguments), []
    assert "compiling" not in later.stderr
    monkeypatch.setattr(compiling, "_compile_in_background", lambda: started.append(1))

    def run(folder=tmp_path / "absent"):
        monkeypatch.setattr(library, "cache_folders", lambda: (folder,))
        first = CliRunner().invoke(app, arguments)
        assert json.loads(first.stdout)["machines"] == json.loads(later.stdout)["machines"] != []
        return first.stderr, len(started)

    return run


def test_a_small_first_plan_leaves_compiling_to_one_process_in_the_background(first_run):
    notes, started = first_run()
    assert ("in the background" in notes, "up to a minute" in notes, started) == (True, False, 1)
    notes, started = first_run()
    assert ("compiling" in notes, started) == (False, 1)


def test_nothing_is_compiled_in_the_background_that_cannot_be_kept(first_run, tmp_path):
    (tmp_path / "file").touch()
    assert first_run(tmp_path / "file" / "below")[1] == 0


@pytest.mark.parametrize("limit", ["MOST_PODS", "MOST_SECONDS"])
def test_a_large_or_slow_first_plan_says_that_it_compiles(first_run, monkeypatch, limit):
    monkeypatch.setattr(compiling, limit, 0)
    assert first_run()[0].count("note: compiling the solver, which takes") == 1


def test_the_overcommit_factor_decides_whether_a_group_is_admitted(plan):
    groups = [
        manifest("PodGroup", name, keys.API_VERSION, spec={"minResources": {"cpu": "7"}}) for name in "ab"
    ]

    def admitted(*flags):
        result = plan(provisioner("general", limits={"cpu": 10}), *groups, flags=flags)
        return [each["admitted"] for each in result["groups"]].count(True)

    assert admitted() == 1
    assert admitted("--overcommit-factor", "1.5") == 2
    assert admitted("--overcommit-factor", "1.5", "--overcommit-factor", "cpu=1") == 1


def test_caps_count_the_nodes_that_a_provisioner_has_already(plan):
    ours = node("old", "2", {keys.PROVISIONER: "general", keys.INSTANCE_TYPE: "c2", keys.ZONE: "a"})
    items = (ours, workload("Deployment", replicas=3, template={"cpu": "4"}))
    assert plan(*items)["costPerHour"] == 12
    assert plan(*items, flags=["--max-machines", "3"])["costPerHour"] == 8
    assert plan(*items, flags=["--max-cost-per-hour", "9"])["costPerHour"] == 4


def test_the_table_lists_few_machines_and_sums_up_many(plan):
    def lines(replicas):
        text = plan(workload("Deployment", replicas=replicas, template={"cpu": "3"}), output="table")
        return [line.split() for line in text.splitlines()]

    assert lines(1)[1] == ["general-1", "c4", "a", "on-demand", "1", "75%", "0%", "4.00"]
    assert lines(50)[1] == ["general", "c4", "on-demand", "50", "50", "75%", "0%", "200.00"]


@pytest.mark.parametrize("output", ["table", "json", "html"])
def test_no_output_shows_an_environment_or_a_control_character(plan, output):
    secret = [container(cpu="99", more={"env": [{"name": "PASSWORD", "value": "hunter2"}]})]
    text = str(plan(pod("odd\x1b[2J", containers=secret), output=output))
    assert "odd" in text
    assert "hunter2" not in text
    assert "\x1b" not in text


def test_a_machines_price_is_split_among_namespaces_by_share(tmp_path):
    pods = [pod("p", cpu, meta={"namespace": name}) for name, cpu in (("a", "3"), ("b", "1"))]
    loaded = load([save(tmp_path, catalog(4), *pods)])
    assert cost_by_namespace(PlanReport(loaded, decide(loaded.snapshot), 0, 0)) == {"a": 3, "b": 1}


def test_repack_shows_the_saving_and_the_moves(plan):
    labels = {keys.INSTANCE_TYPE: "c4", keys.ZONE: "a"}
    cluster = [
        each for name in "xy" for each in (node(name, "4", labels), pod(f"on-{name}", "1", nodeName=name))
    ]
    result = plan(*cluster, flags=["--repack"])
    assert (result["currentCostPerHour"], result["costPerHour"], len(result["moves"])) == (8, 2, 2)
    assert result["savingPerHour"] == {"total": 6, "packing": 4, "types": 2, "spot": 0}
    assert "Saves 6.00 USD per hour (75%) by moving 2 pods" in plan(
        *cluster, flags=["--repack"], output="table"
    )
    assert "default/on-x" in plan(*cluster, flags=["--repack"], output="html")


def test_standard_input_and_the_exit_status():
    good = command("-", "-o", "json", stdin=json.dumps(pod(cpu="999")).encode("utf-16"))
    assert (good.returncode, len(json.loads(good.stdout)["unplaced"])) == (0, 1)
    bad = command("-", stdin=json.dumps(pod(cpu="lots")).encode())
    assert (bad.returncode, bad.stdout) == (2, b"")
    [message] = bad.stderr.decode().splitlines()
    assert message.startswith(
        "error: standard input: Pod/default/one: spec.containers[0].resources.requests.cpu"
    )
