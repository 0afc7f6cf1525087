"""Read all that `plan` reads from a live cluster. It only lists, and goes on past a kind that it cannot."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import msgspec

from provisor.api import entries
from provisor.api.files import dumps
from provisor.api.wire import Document
from provisor.controller.watched import BY_KEY
from provisor.kube import Client, Forbidden, Kind, NotFound, kinds
from provisor.model.errors import ProvisorError

_KNOWN = {**BY_KEY, ("batch", "Job"): kinds.JOB}


@dataclass
class Capture:
    documents: list[Document] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # kinds that the cluster does not have
    forbidden: list[str] = field(default_factory=list)


def capture(client: Client) -> Capture:
    groups = msgspec.json.decode(client.read("/apis"))["groups"]
    versions = {each["name"]: [version["groupVersion"] for version in each["versions"]] for each in groups}
    served, found = cache(client.served), Capture()

    def kind_of(key: entries.Kind) -> Kind | None:
        if key in _KNOWN:
            return _KNOWN[key]
        offered = (kind for version in versions.get(key[0], ()) for kind in served(version))
        return next((kind for kind in offered if kind.kind == key[1]), None)

    def read(key: entries.Kind) -> list[Document]:
        name = ".".join(filter(None, key[::-1]))
        try:
            if kind := kind_of(key):
                name = kind.name
                items = client.list_raw(kind).items
                return [Document("the cluster", kind.api_version, kind.kind, each) for each in items]
        except Forbidden:
            found.forbidden.append(name)
            return []
        except NotFound:
            pass
        found.missing.append(name)
        return []

    with ThreadPoolExecutor(4) as pool:
        found.documents = [each for listed in pool.map(read, dumps.KINDS) for each in listed]
    found.missing.sort()
    found.forbidden.sort()
    if found.forbidden and not found.documents:
        raise ProvisorError(
            "you may list nothing across this cluster; ask for `list` on nodes and pods at least"
        )
    return found
