"""The conformance suite's hold on the fake cloud, in either store."""

import uuid

from msgspec.structs import replace

from provisor.cloud.conformance import launch_request
from provisor.cloud.fake import FakeCloud, Stock
from provisor.cloud.fake.records import boot
from provisor.model.catalog import Catalog
from provisor.model.instances import InstanceState
from tests import builders
from tests.cloud.clock import Clock

CATALOG = Catalog("test", builders.TYPES)


class FakeRig:
    provisioner = builders.provisioner()

    def __init__(self, store):
        self.store, self.clock = store, Clock()
        self.cloud = self.start()

    def start(self):
        return FakeCloud(CATALOG, self.clock, store=self.store)

    def running(self):
        return {e.id for e in self.store.all() if e.state_at(self.clock()) != InstanceState.TERMINATED}

    def add_foreign_instances(self):
        kind, name = builders.S, uuid.uuid4().hex
        record = boot(name, launch_request(self, 1), kind, kind.offerings[0], self.cloud.faults, self.clock())
        self.store.add([replace(record, provisioner="")])
        return {name}

    def limit_stock(self, count):
        self.cloud.set_faults(stock=(Stock(limit=len(self.running()) + count),))

    def lose_replies(self, lost):
        self.cloud.set_faults(lose_replies=99 * lost)

    def throttle(self, throttled):
        calls = 99 * throttled
        self.cloud.set_faults(throttle=calls, fail_listings=calls, fail_terminations=calls)

    def hide_new_instances(self, hidden):
        self.cloud.set_faults(visibility_seconds=60 * hidden)
        self.clock.now += 0 if hidden else 60

    def interrupt(self, instance_id):
        self.cloud.interrupt(instance_id)
