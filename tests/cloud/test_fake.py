from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from provisor.cloud.conformance import ProviderSuite
from provisor.cloud.fake import FakeCloud, Faults, Stock, node_of
from provisor.cloud.fake.store import MemoryStore
from provisor.model import keys
from provisor.model.catalog import Catalog, Choice, Offering, Scope
from provisor.model.instances import FailureKind, InstanceState, LaunchRequest
from provisor.model.labels import Taint
from provisor.model.template import Kubelet, Template
from tests.builders import GPU, NOW, TYPES, instance_type, provisioner
from tests.cloud.clock import Clock
from tests.cloud.fake_rig import FakeRig

CATALOG = Catalog("test", (*TYPES, instance_type("g", 8, 16, 9, gpu=1)))


class TestInMemory(ProviderSuite):
    @pytest.fixture
    def rig(self):
        return FakeRig(MemoryStore())


def request(*places, count=1, id="launch", **fields):
    choices = tuple(Choice(*place.split("/"), keys.ON_DEMAND, 1) for place in places or ["s/a"])
    return LaunchRequest(id, "default", choices, count, **fields)


def cloud_with(clock=None, **faults):
    return FakeCloud(CATALOG, clock or Clock(), faults=Faults(**faults))


def test_a_launch_falls_through_its_choices_as_stock_runs_out():
    cloud = cloud_with(stock=(Stock("s", "a", limit=1), Stock("s", "b")))
    result = cloud.launch(request("s/a", "s/b", "m/a", count=3))
    assert [each.instance_type for each in result.instances] == ["s", "m", "m"]
    assert [each.scope for each in result.failures] == [Scope("s", zone, keys.ON_DEMAND) for zone in "ab"]


def test_a_quota_is_reported_once_and_freed_by_termination():
    cloud = cloud_with(stock=(Stock(limit=1, quota=True),))
    result = cloud.launch(request("s/a", "m/a", count=2))
    assert [(each.kind, each.scope) for each in result.failures] == [(FailureKind.QUOTA, Scope())]
    cloud.terminate([result.instances[0].id])
    assert len(cloud.launch(request(id="next")).instances) == 1


def test_counted_faults_are_used_up():
    cloud = cloud_with(throttle=1, lose_replies=1)
    seen = [(cloud.launch(request()).definite, len(cloud.records())) for _ in range(3)]
    assert seen == [(False, 0), (False, 1), (True, 1)]


def test_a_refusal_is_definite_and_carries_its_message():
    (failure,) = cloud_with(refuse="no such image").launch(request()).failures
    assert (failure.kind, failure.message) == (FailureKind.CONFIG, "no such image")


def test_a_node_boots_then_gains_its_devices_and_loses_its_startup_taint():
    cloud, starting = cloud_with(boot_seconds=60, device_seconds=10, startup_taint_seconds=20), Taint("cni")
    template = Template(startup_taints=(starting,), kubelet=Kubelet(max_pods=7))
    cloud.launch(request("g/b", template=template, taints=(starting, Taint(keys.RESERVED))))
    (record,) = cloud.records()
    assert node_of(record, NOW + 59) is None
    early, later, last = (node_of(record, NOW + seconds) for seconds in (60, 70, 80))
    assert (early.labels[keys.ZONE], early.allocatable["pods"], early.allocatable[GPU]) == ("b", 7, 0)
    assert later.allocatable[GPU] == 1 and starting in later.taints
    assert last.taints == (Taint(keys.RESERVED),)


def test_nodes_can_be_absent_or_smaller_than_listed():
    cloud = cloud_with(never_register=1, memory_percent=75, never_devices=True)
    cloud.launch(request("g/a", count=2))
    absent, small = (node_of(record, NOW + 1e6) for record in cloud.records())
    assert absent is None and (small.allocatable["memory"], small.allocatable[GPU]) == (12 * 2**30, 0)


def test_an_interrupted_instance_ends_at_its_deadline_and_a_rebalanced_one_does_not():
    clock = Clock()
    cloud = cloud_with(clock)
    taken, warned = cloud.launch(request(count=2)).instances
    cloud.interrupt(taken.id, seconds=30)
    cloud.interrupt(warned.id, "Rebalance")
    assert [(each.deadline, each.advisory) for each in cloud.notices()] == [(NOW + 30, False), (None, True)]
    clock.now += 30
    assert [each.state for each in cloud.instances()] == [InstanceState.TERMINATED, InstanceState.RUNNING]


def test_a_new_image_shows_in_the_catalog_and_on_new_instances_only():
    cloud = cloud_with(image="v1")
    cloud.launch(request())
    cloud.set_faults(image="v2")
    cloud.launch(request(id="next"))
    assert {kind.image for kind in cloud.catalog(provisioner()).types} == {"v2"}
    assert [each.image for each in cloud.instances()] == ["v1", "v2"]


def test_a_launch_is_forgotten_only_when_all_of_it_ended_long_ago():
    clock = Clock()
    cloud = cloud_with(clock)
    left = []
    for instance in cloud.launch(request(count=2)).instances:
        cloud.terminate([instance.id])
        for seconds in (0, 301):
            clock.now += seconds
            cloud.tidy()
            left.append(len(cloud.records()))
    assert left == [2, 2, 2, 0]


def test_a_launch_that_was_stored_in_part_is_completed_by_its_repeat():
    store = MemoryStore()
    cloud = FakeCloud(CATALOG, Clock(), store=store)
    first = cloud.launch(request(count=3))
    store.remove(first.instances[2].id)
    assert cloud.launch(request(count=3)) == first and len(cloud.records()) == 3


@pytest.mark.parametrize("capacity_type", ["reserved", "on-demand", "spot"])
def test_the_conformance_suite_accepts_a_price_of_0_only_for_reserved_capacity(capacity_type):
    free = replace(CATALOG.types[0], name="free", offerings=(Offering("a", capacity_type, 0.0),))
    cloud = FakeCloud(replace(CATALOG, types=(*CATALOG.types, free)), lambda: 0.0)
    rig = SimpleNamespace(start=lambda: cloud, provisioner=provisioner())
    with nullcontext() if capacity_type == "reserved" else pytest.raises(AssertionError, match="free"):
        ProviderSuite().test_the_catalog_is_priced_and_stays_the_same_object(rig)
