"""A trace is read, replayed and reported."""

import json

import pytest
from typer.testing import CliRunner

from provisor.cli.main import app
from provisor.model.catalog import Catalog
from provisor.model.disruption import DisruptionPolicy
from provisor.model.errors import InvalidInput
from provisor.simulate.benchmark import consolidation
from provisor.simulate.replay import Setup, replay
from provisor.simulate.trace import daily_cycle, read_trace
from tests.builders import TYPES, instance_type, pods, problem, provisioner

HEADER = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\n"
CLEAN = HEADER + "big,7000,1024,0,1000,4600\nsmall,1000,1536.5,0,1000,37000\n"
SETUP = Setup(Catalog("test", TYPES), (provisioner(),))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_a_replay_bills_each_machine_from_its_launch_to_its_end(saved):
    run = replay(read_trace(saved(CLEAN)), SETUP)
    # Both buy an l after the 1 s window. provisor swaps it for an s: 60 s of quiet, 60 of boot, 2 to move.
    assert run.baseline.bill == pytest.approx(4 * 35_999 / 3600)
    assert run.provisor.bill == pytest.approx((4 * 3721 + 32_340) / 3600, abs=0.002)
    # From 17 CPU-hours at half a unit each, to the best whole machines.
    assert 8.49 < run.lower_bound <= 4 + 9 and not run.lower_bound_sampled
    assert (run.provisor.machine_starts, run.provisor.evictions) == (2, 1)
    assert (run.baseline.machine_starts, run.baseline.evictions) == (1, 0)
    assert run.provisor.wait_seconds.max == run.baseline.wait_seconds.max == 61


def test_both_remove_an_empty_node_alike_and_count_the_pods_that_never_ran(saved):
    rows = "a,2000,1,0,0,3600\nbrief,2000,1,0,7200,7210\nhuge,99000,1,0,7200,9000\n"
    run = replay(read_trace(saved(HEADER + rows)), SETUP)
    assert run.provisor.bill == pytest.approx(run.baseline.bill)
    assert run.provisor.never_placed == run.baseline.never_placed == 2
    assert "no machine can hold: 1" in run.notices[0]


def test_the_daily_cycle_costs_between_the_bound_and_the_baseline():
    run = replay(daily_cycle(0.15), SETUP, periods=8)
    assert run.lower_bound < run.provisor.bill < run.baseline.bill
    assert daily_cycle(1, seed=2) == daily_cycle(1, seed=2) != daily_cycle(1)


def test_a_spreadsheets_csv_reads_as_the_clean_one(saved):
    text = (
        "\ufeffPods in March;;;;;\r\n\r\nName;CPU milli;Memory MiB;Num GPU;Creation time;Deletion time\r\n"
        'big;7 000;1024;;1000;4600\r\n;;;;;\r\n"small";1000;1536,5;0;1000;3,7E+04\r\n'
    )
    assert read_trace(saved(text)) == read_trace(saved(CLEAN))


def test_a_row_of_totals_is_not_a_pod(saved):
    trace = read_trace(saved(CLEAN + "Total,8000,2560.5,0,2000,41600\n"))
    assert trace.stays == read_trace(saved(CLEAN)).stays and "Line 4" in trace.notices[0]


def test_replicas_open_ends_and_columns_that_are_not_modelled(saved):
    trace = read_trace(
        saved("cpu_milli,memory_mib,creation_time,replicas,num_gpu,gpu_milli\n500,64,50,3,1,460\n")
    )
    assert [(each.start, each.end) for each in trace.stays] == [(0, 3600)] * 3
    assert trace.stays[0].spec.requests["nvidia.com/gpu"] == 1 and "gpu_milli" in trace.notices[0]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (HEADER, "it has no pods"),
        ("name,cpu\nweb,1\n", "no column 'cpu_milli'"),
        (HEADER + "a,lots,1,0,0,5\n", "line 2: cpu_milli"),
        (HEADER + "a,1,-1,0,0,5\n", "line 2: memory_mib"),
        (HEADER + "a,1,1,0.5,0,5\n", "line 2: num_gpu"),
        (HEADER + "a,1,1,0,,5\n", "line 2: creation_time: it has no number"),
        (HEADER + "a,1,1,0,9,5\n", "before creation_time"),
        (HEADER + "a,1,1,0,0,9999999999\n", "give times in seconds"),
        ("cpu_milli,memory_mib,creation_time,replicas\n1,1,0,999999999\n", "over 200,000 pods"),
    ],
)
def test_a_bad_trace_is_refused_with_its_place(saved, content, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        read_trace(saved(content))


def simulate(*args):
    result = CliRunner().invoke(app, ["simulate", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_command_prints_a_table_json_and_a_page(saved):
    trace = saved(CLEAN, "<b>.csv")
    run = json.loads(simulate(trace, "-o", "json"))
    assert run["lowerBound"] <= run["provisor"]["bill"] < run["baseline"]["bill"]
    assert "less than the baseline" in simulate(trace)
    page = simulate(trace, "-o", "html")
    assert "&lt;b&gt;.csv" in page and "<b>.csv" not in page


def test_flags_and_manifests_change_the_policy(saved):
    lazy = "apiVersion: provisor.dev/v1alpha1\nkind: Provisioner\nmetadata: {name: lazy}\n"
    lazy = saved(lazy + "spec: {disruption: {consolidationPolicy: WhenEmpty}}\n", "lazy.yaml")
    for flags in (
        ["--min-saving", "99%"],
        ["--eviction-price", "100"],
        ["--consolidate-after", "Never"],
        ["-f", lazy],
    ):
        assert json.loads(simulate(saved(CLEAN), *flags, "-o", "json"))["provisor"]["evictions"] == 0


def test_the_benchmarks_cluster_has_something_to_save():
    timing = consolidation(problem(pods(80, cpu=0.5)), nodes=30, repeats=1)
    assert (timing.nodes, timing.pods) == (30, 80) and timing.nodes_leaving > 0


def test_the_baseline_buys_no_accelerators_for_pods_that_ask_for_none(saved):
    setup = Setup(Catalog("test", (*TYPES, instance_type("g", 64, 256, 99, gpu=8))), (provisioner(),))
    run = replay(read_trace(saved(HEADER + "a,8000,1,0,0,3601\nb,8000,1,0,0,3601\n")), setup)
    assert run.baseline.bill == pytest.approx(8)


def test_rows_of_one_workload_are_replicas_and_the_replica_set_picks_who_goes(saved):
    # The row that ends is an older one. Of five replicas, the one that is alone on its node goes instead.
    rows = "workload,cpu_milli,memory_mib,creation_time,deletion_time,replicas\n"
    rows += "{0},1000,1,0,7200,1\n{0},1000,1,0,36000,3\n{0},1000,1,3600,36000,1\n"
    setup = Setup(Catalog("test", (instance_type("s", 2, 4, 1, zones="a"),)), SETUP.provisioners)
    apart, together = (replay(read_trace(saved(rows.format(name))), setup).provisor for name in ("", "web"))
    assert (apart.evictions, together.evictions) == (1, 0)
    assert together.never_placed == together.seconds_down == apart.seconds_down == 0


def test_the_seconds_without_a_ready_replica_are_counted(saved):
    expiring = provisioner(expire_after=3600, disruption=DisruptionPolicy(start_first=False))
    run = replay(read_trace(saved(HEADER + "web,1000,1,0,0,5000\n")), Setup(SETUP.catalog, (expiring,)))
    assert (run.provisor.evictions, run.provisor.seconds_down) == (1, 1)


def test_interruptions_at_a_rate_and_a_savings_plan_show_in_the_result(saved):
    rows = "".join(f"web-{n},1500,2048,0,0,36000\n" for n in range(4))
    trace = saved(HEADER + rows, "steady.csv")
    calm, rough, prepaid = (
        json.loads(simulate(trace, "-o", "json", *flags))
        for flags in ([], ["--interruption-rate=0.5"], ["--savings-plan=2:30%"])
    )
    assert calm["provisor"]["interruptions"] == 0 < rough["provisor"]["interruptions"]
    assert rough["provisor"]["bill"] > calm["provisor"]["bill"]
    assert prepaid["prepaid"] == pytest.approx(prepaid["provisor"]["bill"]) == pytest.approx(20, rel=0.05)
