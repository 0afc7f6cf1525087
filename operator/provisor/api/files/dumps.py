"""The kinds that a dump holds, and the object in it that says what could not be read."""

from collections.abc import Iterator, Sequence

from msgspec import field

from provisor.api import entries, karpenter
from provisor.api.entries import Kind
from provisor.api.files import workloads
from provisor.api.units import write_time
from provisor.api.wire import Body, Document, Meta, Reader, Wire
from provisor.model import keys

KINDS: tuple[Kind, ...] = (*entries.KINDS, *sorted(workloads.KINDS), *karpenter.KINDS)
INFO = keys.GROUP, "DumpInfo"


class _Info(Wire):
    metadata: Meta = field(default_factory=Meta)
    unread: tuple[str, ...] = ()


_info = Reader(_Info)


def info(taken_at: float, unread: Sequence[str]) -> Body:
    metadata = {"name": "dump", "creationTimestamp": write_time(int(taken_at))}
    return {"apiVersion": keys.API_VERSION, "kind": INFO[1], "metadata": metadata, "unread": list(unread)}


def unread(documents: Sequence[Document]) -> Iterator[str]:
    for document in documents:
        yield from _info(document.raw).unread


def times(documents: Sequence[Document]) -> list[float]:
    """When each was taken."""
    return [_info(document.raw).metadata.created for document in documents]
