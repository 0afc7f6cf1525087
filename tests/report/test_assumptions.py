"""What `plan` assumes where it is not told, and how it says so."""

import pytest

from provisor.model import keys
from provisor.report.plans import gap
from tests.api.samples import node, pod, provisioner
from tests.report.clusters import host, run, running

WASTEFUL = [host("x"), running("web", "2", "x")]


def types(result):
    return sorted((each["instanceType"], each["capacityType"]) for each in result["machines"])


def test_a_repack_with_no_provisioner_prices_arm_and_spot_apart(tmp_path):
    result = run(tmp_path, "plan", WASTEFUL, "--repack")
    assert types(result) == [("small", "on-demand")]
    assert (result["savingPerHour"]["total"], result["currency"]) == (6, "EUR")
    assert result["couldAlsoSavePerHour"] == {"arm": 0.5, "spot": 0.75}
    for output in ("table", "html"):
        text = run(tmp_path, "plan", WASTEFUL, "--repack", output=output)
        assert "Assumed: each pod keeps its architecture" in text
        assert "Arm could save 0.50 EUR more per hour" in text


def test_one_pod_on_arm_or_spot_moves_no_other_there(tmp_path):
    others = [
        host("y", "arm"),
        running("ported", "2", "y"),
        host("z", sold="spot"),
        running("batch", "2", "z"),
    ]
    result = run(tmp_path, "plan", [*WASTEFUL, *others], "--repack")
    assert types(result) == [("small", "on-demand"), ("small", "spot")]
    assert [each["name"] for each in result["kept"]] == ["y"]


@pytest.mark.parametrize("label", [keys.CAPACITY_TYPE, "eks.amazonaws.com/capacityType"])
def test_no_pod_moves_to_a_spot_node_that_the_catalog_cannot_price(tmp_path, label):
    (tmp_path / "p.csv").write_text("name,vcpu,memory_gib,price\nbig,8,16,8\nsmall,2,16,2\n")
    roomy = node("z", "8", {keys.INSTANCE_TYPE: "big", keys.ZONE: "a", label: "spot"})
    result = run(tmp_path, "plan", [*WASTEFUL, roomy], "--repack", "--catalog", str(tmp_path / "p.csv"))
    assert types(result) == [("small", "on-demand")] and result["savingPerHour"]["total"] == 6


def test_json_says_what_its_figures_assume(tmp_path):
    (tmp_path / "p.csv").write_text("name,vcpu,memory_gib,price\nbig,8,16,8\n")
    flags = "--catalog", str(tmp_path / "p.csv")
    repacked = run(tmp_path, "plan", WASTEFUL, "--repack", *flags)["assumptions"]
    planned = run(tmp_path, "plan", [pod()], *flags)["assumptions"]
    assert repacked[0].startswith("each pod keeps its architecture") and planned[0].startswith("any type")
    assert "pods can use all of a machine's CPU" in {*repacked} & {*planned}


def test_a_provisioner_is_taken_at_its_word(tmp_path):
    result = run(tmp_path, "plan", [*WASTEFUL, provisioner()], "--repack")
    assert types(result) == [("burstable", "spot")] and "couldAlsoSavePerHour" not in result


def test_a_plain_plan_may_buy_anything_and_says_so_beside_the_cost(tmp_path):
    assert types(run(tmp_path, "plan", [pod()])) == [("burstable", "spot")]
    cost, assumed = run(tmp_path, "plan", [pod()], output="table").splitlines()[-3:-1]
    assert cost.startswith("Cost 0.25 EUR per hour") and assumed.startswith("Assumed: any type")


def test_a_loose_bound_is_not_good_news():
    assert gap(1.02, 1) == "the plan is within 2.0%"
    assert gap(2, 1) == "that is loose, and a plan up to 50% cheaper may exist"
