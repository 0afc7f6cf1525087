import math

import pytest
from msgspec.structs import replace

from provisor.cloud import Tracker
from provisor.cloud.fake import FakeCloud
from provisor.model import keys
from provisor.model.actions import Launch, Terminate
from provisor.model.catalog import Choice
from provisor.model.instances import InstanceState, LaunchRequest
from provisor.model.machines import MachineStatus
from tests.builders import NOW, machine, provisioner
from tests.cloud.clock import Clock
from tests.cloud.fake_rig import CATALOG

LAUNCH = Launch(LaunchRequest("launch", "default", (Choice("s", "a", keys.ON_DEMAND, 1),)))


class World:
    def __init__(self, **options):
        self.clock, self.calls, self.changes = Clock(), [], []
        self.cloud = FakeCloud(CATALOG, self.clock)
        self.tracker = Tracker(
            self.cloud,
            self.clock,
            on_change=lambda: self.changes.append(self.clock()),
            on_call=lambda operation, failures: self.calls.append((operation, bool(failures))),
            **options,
        )

    def step(self, *actions, after=0, machines=()):
        self.clock.now += after
        self.tracker.submit(actions, machines)
        self.tracker.run()
        return self.tracker.view()

    def launched(self):
        (instance_id,) = self.step(LAUNCH).instances
        return instance_id


@pytest.fixture
def world():
    return World()


def test_a_launch_is_sent_once_however_often_it_is_asked_for(world):
    world.tracker.submit([LAUNCH])
    under_way = world.tracker.due()
    world.tracker.submit([LAUNCH])
    assert world.tracker.due() == [] and world.tracker.wake_at() == math.inf
    for job in under_way:
        job()
    view = world.step(LAUNCH, after=100)
    assert world.cloud.launch_calls == 1 and len(view.launches["launch"].instances) == 1


def test_an_unknown_outcome_is_tried_again_after_growing_waits(world):
    world.cloud.set_faults(throttle=3)
    waits = []
    while not world.step(LAUNCH).instances:
        calls, since = world.cloud.launch_calls, world.clock.now
        while world.cloud.launch_calls == calls:
            world.step(LAUNCH, after=world.tracker.wake_at() - world.clock.now)
        waits.append(world.clock.now - since)
    assert [math.ceil(wait) for wait in waits] == [1, 2, 4]


def test_a_launch_that_is_no_longer_asked_for_is_not_tried_again(world):
    world.cloud.set_faults(throttle=1)
    world.step(LAUNCH)
    assert not world.step(after=60).instances and world.cloud.launch_calls == 1


def test_a_provider_that_raises_gives_an_unknown_outcome(world):
    world.cloud.launch = lambda request: 1 / 0
    result = world.step(LAUNCH).launches["launch"]
    assert not result.definite and result.failures[0].code == "ZeroDivisionError"


def test_a_new_instance_stays_in_view_while_listings_miss_it(world):
    world.cloud.set_faults(visibility_seconds=100)
    instance_id = world.launched()
    assert all(instance_id in world.step(after=20).instances for _ in range(8))


def test_a_failed_listing_changes_nothing(world):
    instance_id = world.launched()
    world.cloud.set_faults(fail_listings=1)
    view = world.step(after=1000)
    assert instance_id in view.instances and view.listed_at == NOW and ("list", True) in world.calls


def test_a_stale_listing_revives_a_terminated_instance_only_once_it_cannot_be_lag(world):
    instance_id = world.launched()
    stale = world.cloud.instances()
    world.cloud.instances = lambda: stale
    world.step(Terminate(instance_id), after=100)
    states = [world.step(after=20).instances[instance_id].state for _ in range(2)]
    assert states == [InstanceState.TERMINATED, InstanceState.RUNNING]


def test_a_failed_termination_is_tried_again(world):
    instance_id = world.launched()
    world.cloud.set_faults(fail_terminations=1)
    states = [world.step(Terminate(instance_id), after=1).instances[instance_id].state for _ in range(2)]
    assert states == [InstanceState.RUNNING, InstanceState.TERMINATED]


def test_a_notice_is_acknowledged_only_once_its_machine_is_deleted(world):
    instance_id = world.launched()
    owner = machine(status=MachineStatus(instance_id=instance_id))
    world.cloud.interrupt(instance_id)
    assert [each.instance_id for each in world.step(after=5, machines=[owner]).notices] == [instance_id]
    world.step(after=15, machines=[owner])
    assert world.cloud.notices()
    view = world.step(machines=[replace(owner, deleted=NOW)])
    assert not world.cloud.notices() and view.notices, "its deadline still governs the drain"
    assert not world.step(Terminate(instance_id)).notices


def test_catalogs_follow_the_provisioners_and_outlast_a_failure(world):
    world.tracker.follow([provisioner("a"), provisioner("b")])
    assert world.tracker.loading()
    world.step()
    assert not world.tracker.loading() and world.tracker.catalogs() == {"a": CATALOG, "b": CATALOG}
    world.cloud.catalog = lambda provisioner: 1 / 0
    world.tracker.follow([provisioner("a"), provisioner("b", labels={"edited": "yes"})])
    world.step(after=60)
    assert not world.tracker.loading() and world.tracker.catalogs() == {"a": CATALOG}


def test_a_quiet_cloud_asks_for_no_decision(world):
    world.tracker.follow([provisioner()])
    world.launched()
    for _ in range(10):
        world.step(after=30)
    assert set(world.changes) == {NOW}


def test_read_only_makes_no_call_that_changes_anything():
    world = World(read_only=True)
    world.tracker.follow([provisioner()])
    world.step(LAUNCH, Terminate("any"))
    assert {operation for operation, _ in world.calls} == {"list", "catalog"}
