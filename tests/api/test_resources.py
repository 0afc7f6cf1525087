"""Provisioners, Machines and Catalogs, and the files that are generated from their schemas."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from provisor.api import crds
from provisor.api.catalogs import MOST_TYPES, read_catalog, write_catalog
from provisor.api.default_catalog import default_catalog
from provisor.api.machines import read_machine, write_machine
from provisor.api.provisioners import read_provisioner, write_provisioner, write_provisioner_status
from provisor.api.schema import with_condition
from provisor.api.store import Store
from provisor.model.catalog import Bins, Catalog, Offering
from provisor.model.errors import InvalidInput
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from tests import builders
from tests.api.samples import STORED, WRONG_SPECS, catalog, provisioner

ROOT = Path(__file__).parents[2]
PROVISIONER, MACHINE = STORED[:2]


def test_the_generated_files_agree_with_the_schemas():
    generated = crds.generated()
    stale = [name for name, text in generated.items() if (ROOT / name).read_text() != text]
    assert not stale, "run python -m provisor.api.crds"
    assert {f"crds/{each.name}" for each in (ROOT / "crds").iterdir()} <= set(generated)


def test_stored_objects_open_whole():
    read = read_provisioner(PROVISIONER)
    assert read.limits == builders.Limits(FrozenMap({"cpu": 1_000_000, builders.GPU: 0}), 200, 150.5)
    assert (read.expire_after, read.termination_grace, read.machine_overhead) == (720 * 3600, 3600, 0.02)
    assert write_provisioner(read)["spec"] == PROVISIONER["spec"]
    outages = [{**outage, "soft": False} for outage in PROVISIONER["status"]["outages"]]
    added = {
        "outages": outages,
        "measured": {},
        "backoffs": [],
        "evictions": [],
        "shortfall": {},
        "interruptions": [],
        "slices": {},
    }
    assert write_provisioner_status(read.status) == PROVISIONER["status"] | added
    (general,) = (each for each in STORED if each["metadata"]["name"] == "general")
    assert write_provisioner_status(read_provisioner(general).status) == general["status"] | {
        "evictions": [],
        "shortfall": {},
        "interruptions": [],
        "slices": {},
    }
    for later in (each for each in STORED if each["metadata"]["name"] in ("buffered", "mixed", "claimed")):
        assert write_provisioner(read_provisioner(later))["spec"] == later["spec"]
        assert write_provisioner_status(read_provisioner(later).status).items() >= later["status"].items()

    for stored in (each for each in STORED if each["kind"] == "Machine"):
        written = write_machine(read_machine(stored))
        del written["status"]["conditions"]
        assert written == stored

    store = Store()
    for body in STORED:
        entry = store.read(("provisor.dev", body["kind"]), body)
        assert entry.error is None
        assert not getattr(entry.value, "problem", "")


def paths_in(value, prefix=""):
    if isinstance(value, list):
        return {path for each in value for path in paths_in(each, prefix)}
    if not isinstance(value, dict):
        return set()
    return {
        path
        for key, each in value.items()
        for path in (f"{prefix}.{key}", *paths_in(each, f"{prefix}.{key}"))
    }


def paths_of(schema, prefix):
    fields = schema.get("items", schema).get("properties", {})
    return {
        path
        for key, each in fields.items()
        for path in (f"{prefix}.{key}", *paths_of(each, f"{prefix}.{key}"))
    }


@pytest.mark.parametrize("crd", crds.CRDS, ids=lambda crd: crd.kind)
def test_the_stored_samples_have_every_field_and_no_field_has_been_dropped(crd):
    samples = [each for each in STORED if each["kind"] == crd.kind]
    for part in ("spec", "status"):
        fields = paths_of(crds.inlined(getattr(crd, part)), "")
        sampled = paths_in([each[part] for each in samples])
        assert {
            each for each in fields - sampled if not each.startswith((".conditions", ".template."))
        } == set()
        assert {each for each in sampled if each.count(".") == 1} <= fields


def test_a_machine_from_a_later_release_still_opens():
    later = {
        **MACHINE,
        "spec": {**MACHINE["spec"], "new": 1, "template": {**MACHINE["spec"]["template"], "new": 1}},
    }
    assert read_machine(later) == read_machine(MACHINE)


def test_a_machine_has_its_provisioners_template_after_a_round_trip():
    owner = read_provisioner(PROVISIONER)
    for machine in (builders.machine(planned=builders.pods(2), owner=owner), builders.running(age=0.1234)[0]):
        assert read_machine(write_machine(machine)) == machine


def test_a_machines_conditions_follow_its_phase():
    def true(machine):
        return [
            each["type"]
            for each in write_machine(machine)["status"]["conditions"]
            if each["status"] == "True"
        ]

    assert true(builders.machine()) == []
    assert true(builders.running()[0]) == ["Launched", "Registered", "Initialized", "Ready"]
    assert true(read_machine(MACHINE)) == ["Launched", "Registered", "Initialized"]


def test_every_field_of_a_provisioner_is_optional_or_null():
    nulls = provisioner(limits=None, taints=None, disruption={"budgets": None}, provider=None)
    for body in ({"metadata": {"name": "one"}}, nulls):
        assert read_provisioner(body) == Provisioner("one")


def test_the_order_of_taints_and_provider_keys_is_not_drift():
    a, b = ({"key": key, "effect": "NoSchedule"} for key in "ab")
    one = read_provisioner(provisioner(taints=[a, b], provider={"x": 1, "y": 2}))
    assert one == read_provisioner(provisioner(taints=[b, a], provider={"y": 2, "x": 1.0}))


@pytest.mark.parametrize(("spec", "field"), [each[:2] for each in WRONG_SPECS])
def test_a_wrong_provisioner_names_the_field_and_keeps_its_status(spec, field):
    read = read_provisioner(provisioner(**spec) | {"status": {"nodes": 3}})
    assert read.problem.startswith(f"{field}: ")
    assert read.status.usage.nodes == 3


def test_a_misspelt_field_is_matched_with_the_right_one():
    problem = read_provisioner(provisioner(disruption={"consolidateAftr": "1m"})).problem
    assert (
        problem == "spec.disruption.consolidateAftr: there is no such field; did you mean consolidateAfter?"
    )


def test_a_conditions_time_moves_only_with_its_status():
    first = with_condition([], "Ready", False, Reason("A", "a"), 10)
    same = with_condition(first, "Ready", False, Reason("B", "b"), 20)
    flipped = with_condition(same, "Ready", True, Reason("C", "c"), 30)
    assert [each["lastTransitionTime"][-3:] for each in (*same, *flipped)] == ["10Z", "30Z"]


def test_catalogs_round_trip():
    offering = Offering("a", "spot", 0.5, False, FrozenMap({"zone-id": "a1"}), 0)
    odd = builders.instance_type(
        "odd", 2, 4, 1, gpu=4, bins={builders.GPU: Bins(4, (1,))}, attach_limits={"d": 3}
    )
    odd = replace(odd, offerings=(offering,), allocatable=builders.resources(cpu=1), image="v1")
    for each in (default_catalog(), Catalog("odd", (odd,))):
        assert read_catalog(write_catalog(each)) == each


def test_what_a_catalog_leaves_out_has_its_default():
    body = catalog(2)
    body["instanceTypes"][0]["allocatable"] = {"cpu": "1900m"}
    [kind] = read_catalog(body).types
    assert kind.allocatable == builders.resources(cpu=1.9, gib=8, pods=110)
    assert kind.offerings == (Offering("a", "on-demand", 2),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offerings": [{"zone": "a"}]}, "offerings[0].price: it is missing"),
        ({"offerings": [{"zone": "a", "price": -1}]}, "offerings[0].price: -1 is not an amount"),
        ({"offerings": [{"zone": "a", "price": "nan"}]}, "offerings[0].price: 'nan' is not an amount"),
        ({"offerings": [{"zone": "a", "price": 1}] * 2}, "offerings: a on-demand comes twice"),
        ({"allocatable": {"cpu": 3}}, "allocatable.cpu: 3 is more than the capacity, 2"),
        ({"capacity": {"memory": "8GB"}}, "capacity.memory: '8GB' is not a quantity"),
        ({"labels": {"generation": 5}}, "labels.generation: 5 is not text; put quotes around it"),
        ({"offering": []}, "offering: there is no such field; did you mean offerings?"),
    ],
)
def test_a_wrong_catalog_names_the_type_and_the_field(change, message):
    body = catalog(2)
    body["instanceTypes"][0] |= change
    with pytest.raises(InvalidInput) as caught:
        read_catalog(body)
    assert str(caught.value).startswith(f"Catalog/test: instanceTypes[0] (c2).{message}")


def test_a_catalog_has_each_type_once_and_not_too_many():
    with pytest.raises(InvalidInput, match="c2 comes twice"):
        read_catalog(catalog(2, 2))
    with pytest.raises(InvalidInput, match="the limit is 10,000"):
        read_catalog({"instanceTypes": [{}] * (MOST_TYPES + 1)})
