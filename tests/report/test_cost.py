"""`provisor cost`, and the same split in the metrics."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provisor.analysis.costs import by_namespace, costs
from provisor.api.files import load
from provisor.api.files.redaction import redacted
from provisor.controller.metrics import MOST_NAMESPACES, Metrics, State
from provisor.model import keys
from provisor.model.machines import Phase
from provisor.model.snapshot import Decision
from tests import builders as b
from tests import claims
from tests.api.samples import manifest, save
from tests.report.clusters import host, run, running

CLUSTER = [
    host("x", **{keys.PROVISIONER: "general"}),
    host("y", "small", "spot"),
    host("z", "unlisted"),
    running("web", "4", "x", namespace="shop", labels={"team": "red"}),
    running("train", "1", "x", namespace="ml", labels={keys.GROUP_LABELS[0]: "g"}),
    running("notebook", "2", "y", namespace="ml"),
    running("lost", "2", "z", namespace="other"),
    manifest("Namespace", "ml", meta={"labels": {"team": "blue"}}),
    manifest("PodGroup", "g", keys.API_VERSION, {"namespace": "ml"}, spec={"queue": "research"}),
    manifest("Queue", "retail", keys.API_VERSION, spec={"namespaces": ["shop"]}),
]


def rows(result):
    return {each["name"]: each["costPerHour"] for each in result["rows"]}


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("namespace", {"shop": 4, "ml": 2.25}),
        ("label=team", {"red": 4, "blue": 2.25}),
        ("provisioner", {"general": 5, "(none)": 1.25}),
        ("queue", {"retail": 4, "(none)": 1.25, "research": 1}),
    ],
)
def test_pods_pay_for_their_share_and_the_rest_is_idle(tmp_path, by, expected):
    result = run(tmp_path, "cost", CLUSTER, "--by", by)
    assert rows(result) == expected
    assert (result["idlePerHour"], result["costPerHour"], result["unpricedNodes"]) == (3, 9.25, ["z"])


@pytest.mark.parametrize(("plan", "shop", "total"), [("2:50%", 3, 7.25), ("10:50%", 2, 11.25)])
def test_a_savings_plan_is_shared_and_what_is_unused_is_idle(tmp_path, plan, shop, total):
    result = run(tmp_path, "cost", CLUSTER, "--savings-plan", plan)
    assert (rows(result)["shop"], result["costPerHour"]) == (shop, total)


@given(st.lists(st.tuples(st.floats(0, 3), st.floats(0, 6), st.sampled_from("abc")), max_size=6))
def test_the_rows_and_the_idle_part_add_up_to_the_bill(sizes):
    kind = b.instance_type("odd", 3, 7, 0.123457)
    pods = [b.pod(f"p{n}", cpu, gib, namespace=ns, node="machine") for n, (cpu, gib, ns) in enumerate(sizes)]
    starting = b.machine("starting", kind)
    starting = b.with_status(starting, phase=Phase.LAUNCHED, launched=starting.choices[0])
    split = costs(
        b.snapshot(kind, b.running(kind=kind), starting, b.machine("unbought", kind), pods), by_namespace
    )
    assert split.total == 0.246914 and split.idle >= 0.123457
    assert round(sum(row.cost for row in split.rows) + split.idle, 9) == split.total


def test_a_gpu_is_paid_for_by_the_pod_that_holds_it():
    kind = b.instance_type("gpu", 32, 128, 8, gpu=4)
    split = costs(b.snapshot(kind, b.running(kind=kind), b.pod(gpu=2, node="machine")), by_namespace)
    assert (split.rows[0].cost, split.idle) == (4, 4)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=1+1", "007", "1e5", "2026-01", "mar-1", "TRUE", "marketing"]
    pods = [running(f"p{n}", "1", "x", labels={"team": name}) for n, name in enumerate(names)]
    lines = list(
        csv.DictReader(
            run(tmp_path, "cost", [host("x"), *pods], "--by=label=team", output="csv").splitlines()
        )
    )
    assert {each["name"] for each in lines} == {*(f"'{name}" for name in names[:-1]), "marketing", "(idle)"}
    assert sum(float(each["cost_per_hour"]) for each in lines) == 8


def test_a_spreadsheet_that_splits_at_semicolons_finds_no_formula(tmp_path):
    items = [host("x"), running("p", "1", "x", labels={"team": "a;=1+1"})]
    assert "a;'=1+1," in run(tmp_path, "cost", items, "--by=label=team", output="csv")


@pytest.mark.parametrize("output", ["table", "html"])
def test_people_are_told_the_currency_and_what_is_left_out(tmp_path, output):
    text = run(tmp_path, "cost", CLUSTER, output=output)
    assert all(each in text for each in ("EUR/", "(idle)", "9.25", "1 node, such as z"))


def test_the_metrics_have_a_bounded_number_of_namespaces():
    pods = [b.pod(cpu=0.01, namespace=f"n{n}", node="machine") for n in range(200)]
    metrics = Metrics()
    metrics.state = State(b.snapshot(b.running(), pods), Decision())
    values = {each.name: [sample.value for sample in each.samples] for each in metrics.registry.collect()}
    assert len(values["provisor_namespace_cost_per_hour"]) == MOST_NAMESPACES + 1
    assert sum(values["provisor_namespace_cost_per_hour"]) == pytest.approx(1)
    assert values["provisor_idle_cost_per_hour"] == [1]


def test_a_claimed_device_is_paid_for_by_the_pod_that_holds_it(tmp_path):
    host = claims.node("x")
    host["metadata"]["labels"] = {keys.INSTANCE_TYPE: "two", keys.ZONE: "a"}
    items = [
        claims.catalog(claims.instance_type("two", 8, claims.cards(2, 24))),
        claims.device_class(),
        host,
        claims.resource_slice("x", 24, 24),
        claims.claim("card", on="x", given=[0]),
        claims.pod("train", claims.shared("card"), nodeName="x"),
    ]
    for each in (items, [redacted((e["apiVersion"].rpartition("/")[0], e["kind"]), e) for e in items]):
        split = costs(load([save(tmp_path, *each)]).snapshot, by_namespace)
        assert (split.rows[0].cost, split.idle) == (4, 4)
