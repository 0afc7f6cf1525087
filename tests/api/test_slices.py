"""Slices as a Catalog and a Provisioner declare them, and claims that are written wrongly."""

import pytest
from msgspec.structs import replace

from provisor.api.catalogs import read_catalog, write_catalog
from provisor.api.provisioners import read_provisioner, write_provisioner, write_provisioner_status
from provisor.api.store import Store
from provisor.model.devices import LearnedSlices
from provisor.model.errors import InvalidInput
from provisor.model.provisioners import ProvisionerStatus
from provisor.model.values import FrozenMap
from tests.claims import DRIVER, cards, catalog, devices, instance_type, provisioner, resource_slice, template

FACTS = {
    "attributes": {
        "n": {"int": 0},
        "on": {"bool": False},
        "v": {"version": "1.2.3"},
        "other.io/s": {"string": ""},
    },
    "capacity": {f"{DRIVER}/memory": {"value": "40960Mi"}, "cores": {"value": 0.5}},
}


def test_slices_survive_being_written_and_read():
    read = read_catalog(catalog(instance_type("t", 1, {"driver": DRIVER, "count": 2, **FACTS})))
    assert read_catalog(write_catalog(read)) == read
    (slices,) = (each.slices for each in read.types)
    assert [(each.name, each.value) for each in slices[0].capacity] == [("cores", "500m"), ("memory", "40Gi")]
    owner = read_provisioner(provisioner(devices=[{"resource": "a.io/card", "driver": DRIVER, **FACTS}]))
    assert owner.template.devices[0].slice == replace(slices[0], count=1)
    status = ProvisionerStatus(slices=FrozenMap(t=LearnedSlices(60.0, slices), none=LearnedSlices(60.0)))
    stored = write_provisioner(owner) | {"status": write_provisioner_status(status)}
    assert read_provisioner(stored) == replace(owner, status=status)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"count": 1}, r"slices\[0\].driver"),
        (cards(0, 24), r"slices\[0\].count"),
        ({"driver": DRIVER, "attributes": {"model": "x"}}, "attributes.model"),
        ({"driver": DRIVER, "attributes": {"model": {}}}, "exactly one value"),
        ({"driver": DRIVER, "attributes": {"cc": {"version": "8.0"}}}, "not a semantic version"),
        ({"driver": DRIVER, "capacity": {"memory": {"value": "24GB"}}}, "capacity.memory.value"),
    ],
)
def test_a_wrong_slice_names_its_field(entry, words):
    with pytest.raises(InvalidInput, match=words):
        read_catalog(catalog(instance_type("t", 1, entry)))


def test_attributes_need_a_driver():
    assert (
        "devices[0].driver"
        in read_provisioner(provisioner(devices=[{"resource": "a.io/card", **FACTS}])).problem
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (template("t", {"count": 1}), "spec.spec.devices.requests[0].exactly.deviceClassName"),
        (template("t", [devices(-1)]), "requests[0].firstAvailable[0].count"),
        (template("t", devices(allocationMode="all")), "allocationMode"),
        (
            resource_slice("n", {"capacity": {"memory": {"value": "x"}}}),
            "spec.devices[0].capacity.memory.value",
        ),
    ],
)
def test_a_wrong_object_names_its_field(body, words):
    assert words in str(Store().read(("resource.k8s.io", body["kind"]), body).error)
