"""Split a file into its objects: YAML or JSON, several documents or Lists, from a path or standard input."""

import codecs
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Raw

from provisor.api.files.encodings import as_text
from provisor.api.wire import Document, Json, Reader, Wire
from provisor.model.errors import InvalidInput

MOST_BYTES = 2 * 2**30
STDIN = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\]])')
_HELM_PULL = re.compile(rb"(Pulled: \S+\r?\nDigest: \S+\r?\n)+")
_SPACE = re.compile(r"\s*")
# YAML is a superset of JSON, so it gets a second try at broken JSON, unless that would take long.
_RETRY_BYTES = 4 * 2**20


class _Head(Wire):
    api_version: str | None = None
    kind: str | None = None
    items: Raw = Raw()


_head = Reader(_Head)
_decode_whole = msgspec.json.Decoder(Raw).decode
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode


def expand(paths: Iterable[Path | str]) -> Iterator[Path]:
    """A folder stands for the manifests directly in it."""
    for path in map(Path, paths):
        try:
            inside = sorted(path.iterdir()) if str(path) != STDIN and path.is_dir() else None
            yield from [path] if inside is None else filter(_is_manifest, inside)
        except OSError as error:
            raise _unreadable(error).within(file=str(path)) from None


def _is_manifest(path: Path) -> bool:
    # Editors and macOS leave files such as `.#web.yaml` and `._web.yaml` beside the real ones.
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith((".#", "._")) and not path.is_dir()


def _unreadable(error: OSError) -> InvalidInput:
    fix = "give the path of a YAML or JSON file, or - for standard input"
    return InvalidInput(cause=f"it cannot be read: {error.strerror or error}", fix=fix)


def read_documents(path: Path | str) -> Iterator[Document]:
    file = "standard input" if str(path) == STDIN else str(path)
    try:
        for place, raw in _split(_cleaned(_as_utf8(_read(path)))):
            yield from _objects(file, place, raw)
    except InvalidInput as error:
        raise error.within(file=file) from None
    except RecursionError:
        from provisor.api.files.yaml_files import too_deep

        raise too_deep().within(file=file) from None


def _read(path: Path | str) -> bytes:
    try:
        if str(path) == STDIN:
            return _read_stream(sys.stdin.buffer)
        _check_size(Path(path).stat().st_size)
        with Path(path).open("rb") as stream:
            return stream.read() if Path(path).is_file() else _read_stream(stream)
    except OSError as error:
        raise _unreadable(error) from None


def _read_stream(stream: BinaryIO) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(2**24):
        chunks.append(chunk)
        _check_size(size := size + len(chunk))
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        fix = "leave out finished pods and kinds that do not affect scheduling, or split it"
        raise InvalidInput(cause=f"it is larger than the limit of {MOST_BYTES >> 30} GiB", fix=fix)


def _as_utf8(data: bytes) -> bytes:
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise InvalidInput(cause="it is compressed", fix="unpack it; for a Helm chart, run helm template")
    return as_text(data).encode()


def _cleaned(data: bytes) -> bytes:
    """Without the byte-order marks of files that were joined, or what Helm says of a chart that it pulls."""
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if pulled := _HELM_PULL.match(data):
        return b"\n" * pulled[0].count(b"\n") + data[pulled.end() :]
    return data


def _split(data: bytes) -> Iterable[tuple[str, Json]]:
    """Each top-level document as JSON, with where it is."""
    if not _JSON_START.match(data):
        return _split_yaml(data)
    try:
        return [("", _decode_whole(data))]
    except msgspec.DecodeError as error:
        detail = str(error)
    try:
        if "trailing characters" in detail or len(data) <= _RETRY_BYTES:
            return list(_split_json_stream(data.decode()))
    except json.JSONDecodeError as error:
        detail = f"{error.msg} at line {error.lineno}, column {error.colno}"
    except (ValueError, msgspec.DecodeError) as error:
        detail = str(error)
    try:
        if len(data) <= _RETRY_BYTES:
            return list(_split_yaml(data))
    except InvalidInput:
        pass
    raise InvalidInput(
        cause=f"it is not valid JSON: {detail}", fix="correct it, and check that the file is whole"
    )


def _split_yaml(data: bytes) -> Iterator[tuple[str, Json]]:
    from provisor.api.files.yaml_files import read_yaml

    return ((f"line {line}", raw) for line, raw in read_yaml(data))


def _split_json_stream(text: str) -> Iterator[tuple[str, Json]]:
    """Objects one after another, as `jq` and `cat` leave them."""
    decoder, position, count = json.JSONDecoder(), 0, 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        end = decoder.raw_decode(text, position)[1]
        count += 1
        # Checked again, because Python's decoder lets NaN through.
        yield f"document {count}", _decode_whole(text[position:end])
        position = end


def _objects(file: str, place: str, raw: Json, version: str = "", kind: str = "") -> Iterator[Document]:
    """`version` and `kind` are those that the items of a typed list, such as a PodList, may leave out."""
    first = memoryview(raw)[0]
    if first == ord("n"):
        return
    try:
        if first not in b"{[":
            raise InvalidInput(
                cause="it is not a Kubernetes object", fix="give a mapping with apiVersion and kind"
            )
        head = _Head("v1", "List", Raw(raw)) if first == ord("[") else _head(raw)
        version, kind = head.api_version or version, head.kind or kind
        for name, given in (("kind", kind), ("apiVersion", version or kind == "List")):
            if not given:
                raise InvalidInput(
                    field=name, cause="it is missing", fix="give every object apiVersion and kind"
                )
        items = _items(head.items) if kind.endswith("List") else None
    except InvalidInput as error:
        raise error.within(obj=place) from None
    if items is None:
        yield Document(file, version, kind, raw)
        return
    if not items:
        # An empty List is still something: the answer of a cluster with no pods.
        yield Document(file, version, "List", raw)
    inherited = ("", "") if kind == "List" else (version, kind.removesuffix("List"))
    for index, item in enumerate(items):
        yield from _objects(file, f"{place}{', ' if place else ''}items[{index}]", item, *inherited)


def _items(items: Raw) -> list[Raw]:
    try:
        return (_decode_list(items) if items else None) or []
    except msgspec.ValidationError:
        raise InvalidInput(field="items", cause="it is not a list", fix="write a list of objects") from None
