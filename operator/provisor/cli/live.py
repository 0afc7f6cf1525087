"""Read a live cluster for a command, with the settings and prices that its operator has."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from provisor.cli import options, providers
from provisor.model.catalog import Catalog
from provisor.model.errors import ProvisorError
from provisor.model.provisioners import Provisioner
from provisor.model.settings import Settings

if TYPE_CHECKING:
    from provisor.api.files import Loaded
    from provisor.cloud import Provider


def with_flags(running: Settings, asked: Settings) -> Settings:
    """The operator's settings, but for those that a flag has moved from their defaults."""
    flagged = [
        name for name in Settings.__struct_fields__ if getattr(asked, name) != getattr(Settings(), name)
    ]
    return replace(running, **{name: getattr(asked, name) for name in flagged})


def load_cluster(
    kubeconfig: Path | None, files: Sequence[Path], catalog: Path | None, asked: Settings
) -> "Loaded":
    """The files are laid over the cluster, as if they had been applied. Nothing is written."""
    from provisor.api.files import dumps
    from provisor.api.files.loading import gather, load_found
    from provisor.api.wire import Document
    from provisor.controller.dump import capture
    from provisor.controller.lease_settings import published
    from provisor.kube import Client

    given = gather(files) if files else {}
    client = Client.connect(kubeconfig)
    captured, leader = capture(client), published(client)
    info = dumps.info(time.time(), captured.forbidden)
    about = Document("the cluster", info["apiVersion"], info["kind"], msgspec.json.encode(info))

    @cache
    def cloud() -> "Provider":
        assert leader is not None
        return providers.open_provider(
            leader.provider, client, cluster_name=leader.cluster, region=leader.region, read_only=True
        )

    def sells(owners: Sequence[Provisioner]) -> dict[str, Catalog]:
        sold = {}
        for owner in owners if leader else ():
            try:
                sold[owner.name] = cloud().catalog(owner)
            except ProvisorError as error:
                options.notify(
                    [f"the prices of Provisioner {owner.name} cannot be read from here: {error}"], "warning"
                )
                if not cloud.cache_info().currsize:
                    break
        return sold

    documents = (about, *captured.documents, *(each for listed in given.values() for each in listed))
    settings = with_flags(leader.settings, asked) if leader else asked
    return load_found(documents, catalog, settings, sells)
