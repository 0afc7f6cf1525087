"""Read a live cluster once, for commands that run beside the operator or without it."""

import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from provisor.api.store import Store
from provisor.cloud import Provider
from provisor.cloud.monitor import Monitor
from provisor.controller.watched import DISPENSABLE, OPTIONAL, REQUIRED, store_key
from provisor.kube import Client, Forbidden, Kind, NotFound
from provisor.model.errors import ProvisorError
from provisor.model.keys import API_VERSION, GROUP
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot


def require_crds(client: Client) -> None:
    served = {kind.name for kind in client.served(API_VERSION)}
    if missing := [kind.name for kind in REQUIRED if kind.group == GROUP and kind.name not in served]:
        raise ProvisorError(
            f"the cluster does not serve {', '.join(missing)}; install the chart, or run "
            "`kubectl apply --server-side -f crds/`"
        )


def read_snapshot(client: Client, provider: Provider, settings: Settings) -> Snapshot:
    """What the operator would decide on now, as a dry run. It writes nothing."""

    def items_of(kind: Kind) -> list[msgspec.Raw]:
        try:
            return client.list_raw(kind).items
        except NotFound:
            if kind in OPTIONAL:
                return []
            raise
        except Forbidden:
            if kind in DISPENSABLE:
                return []
            raise

    require_crds(client)
    store, wanted = Store(), (*REQUIRED, *OPTIONAL)
    with ThreadPoolExecutor(4) as pool:
        for kind, items in zip(wanted, pool.map(items_of, wanted), strict=True):
            store.replace(store_key(kind), [store.read(store_key(kind), item) for item in items])
    monitor = Monitor(provider, time.time, read_only=True)
    monitor.follow(store.snapshot().provisioners)
    for job in monitor.due():
        job()
    return store.snapshot(now=time.time(), settings=settings, dry_run=True, **monitor.snapshot_fields())
