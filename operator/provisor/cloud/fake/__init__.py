"""A cloud that charges nothing: in memory for tests and `simulate`, or as API objects on a cluster."""

import time

from provisor.api.default_catalog import default_catalog
from provisor.cloud.fake.cloud import FakeCloud
from provisor.cloud.fake.faults import Faults, Stock
from provisor.cloud.fake.objects import FAKE_CLOUD, FAKE_INSTANCE, ObjectStore, crds
from provisor.cloud.fake.records import Record, node_of
from provisor.cloud.provider import INTERFACE, Options, Plugin
from provisor.kube import Client
from provisor.model.catalog import Catalog

__all__ = [
    "FAKE_CLOUD",
    "FAKE_INSTANCE",
    "PLUGIN",
    "FakeCloud",
    "Faults",
    "Record",
    "Stock",
    "crds",
    "node_of",
    "on_cluster",
]


def on_cluster(client: Client, catalog: Catalog | None = None) -> FakeCloud:
    """The fake cloud of a cluster. Any number of these share its instances and faults."""
    return _create(Options(catalog=catalog or ObjectStore(client).published(), client=client))


def _create(options: Options) -> FakeCloud:
    store = ObjectStore(options.client) if options.client else None
    # `explain` and a shadow must see what the running operator sells.
    catalog = options.catalog or (store.published() if store and options.read_only else None)
    return FakeCloud(
        catalog or default_catalog(),
        time.time,
        store=store,
        boot_seconds=options.seconds("boot-seconds", 0.0),
        read_only=options.read_only,
    )


PLUGIN = Plugin(INTERFACE, _create, {"boot-seconds": "how long an instance takes to register"})
