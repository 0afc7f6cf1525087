"""Reports show what is prepaid apart from the rest."""

import json

import pytest
from typer.testing import CliRunner

from provisor.api.catalogs import write_catalog
from provisor.api.files import load
from provisor.cli.main import app
from provisor.model import keys
from provisor.model.catalog import Catalog
from tests.api.samples import node, pod, provisioner, save, workload
from tests.solver.markets import sold

PLAN = "--savings-plan=7:30%"


@pytest.fixture
def plan(tmp_path):
    def plan(kind, *items, flags=(), output="json"):
        path = save(tmp_path, write_catalog(Catalog("test", (kind,))), provisioner(), *items)
        result = CliRunner().invoke(app, ["plan", str(path), "-o", output, *flags], catch_exceptions=False)
        return json.loads(result.stdout) if output == "json" else result.output

    return plan


def web(replicas):
    return workload("Deployment", replicas=replicas, template={"cpu": "3"})


def test_a_plans_bill_has_the_commitment_and_what_is_beyond_it(plan):
    result = plan(sold(), web(15), flags=[PLAN])
    assert (result["costPerHour"], result["billPerHour"], result["prepaidPerHour"]) == (12, 9, 7)
    assert 8.5 < result["billLowerBoundPerHour"] <= 9
    assert "of which 7.00 is prepaid" in plan(sold(), web(15), flags=[PLAN], output="table")
    assert "7.00 of it is prepaid" in plan(sold(), web(15), flags=[PLAN], output="html")
    assert "billPerHour" not in plan(sold(), web(15))


def test_reserved_machines_are_free_in_the_cost_and_in_its_bound(plan):
    result = plan(sold(reserved=2, reservation="cr-1"), web(5))
    assert (result["costPerHour"], result["lowerBoundPerHour"], result["reservedPerHour"]) == (1.2, 1.2, 2)
    assert [each.get("reservation") for each in result["machines"]].count("cr-1") == 2


def test_a_repack_promises_nothing_of_what_is_paid_for_anyway(plan):
    labels = {keys.INSTANCE_TYPE: "m", keys.ZONE: "a", keys.CAPACITY_TYPE: keys.ON_DEMAND}
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": True}]}
    cluster = [node(f"n{n}", labels=labels) for n in range(6)]
    cluster += [pod(f"p{n}", meta=owned, nodeName=f"n{n}") for n in range(6)]
    assert plan(sold(), *cluster, flags=["--repack"])["savingPerHour"]["total"] == pytest.approx(5.2)
    result = plan(sold(), *cluster, flags=["--repack", PLAN])
    assert (result["billPerHour"], result["savingPerHour"]["total"], result["moves"]) == (7, 0, [])


@pytest.mark.parametrize("text", ["7", "7:30", "0:30%", "7:100%", "-7:30%", "nan:30%"])
def test_a_savings_plan_that_cannot_be_read_is_refused_with_an_example(tmp_path, text):
    result = CliRunner().invoke(app, ["plan", str(save(tmp_path, web(1))), f"--savings-plan={text}"])
    assert result.exit_code and "as in 7:30%" in result.output + str(result.exception)


def test_a_catalog_file_keeps_all_that_is_known_of_a_reservation(tmp_path):
    block = {"reservation": "cr-1", "total": 4, "starts_at": 3600.0, "ends_at": 7200.0, "reclaims": True}
    kind = sold(reserved=2, rate=0.25, **block)
    loaded = load([save(tmp_path, write_catalog(Catalog("test", (kind,))), provisioner())])
    assert loaded.snapshot.catalogs["one"].types[0].offerings == kind.offerings
