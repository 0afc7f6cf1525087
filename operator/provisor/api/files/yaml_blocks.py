"""Read block-style YAML, as kubectl writes it, without parsing twice what it says twice.

The pods of a dump repeat most of their specs, statuses and managed fields. So the text is cut into entries
by indentation, and each distinct entry is read once. The real parser reads whatever is not cut further. A cut
in the wrong place, as within quotes, leaves a piece that it refuses, and then it is given the whole file.
Every piece of text here lacks its last line break.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import msgspec

MOST_INDENT = 80  # each level of nesting takes a column at least
_MOST_REMEMBERED = 16 * 2**20  # bytes of text

_MARKER = re.compile(rb"\n(?=---|\.\.\.)")
_COMMENTS = re.compile(rb"(?:---(?:\n|\Z))?(?: *(?:#[^\n]*)?(?:\n|\Z))*+")
# What sets a pod apart from the others of its workload in most places: times, and its token volume's name.
# Like the blank that stands in for them, they make a scalar text, and mean nothing to YAML or JSON.
_VARYING = re.compile(rb"(-(?:\d\d-\d\dT\d\d:\d\d:\d\dZ|api-access-[a-z0-9]{5}))")
_BLANK = b"-00-00T00:00:00Z"
_KEY = re.compile(rb" *[\w\"'./]")
# A key on a line of its own, over a list or a mapping.
_PARENT = re.compile(rb"( *[\w./]\S*:)\n(?=( *)(?:(-)|[\w./]\S*:)(?![^ \n]))")
_MAPPING_ITEM = re.compile(rb" *- [\w./]\S*:(?![^ \n])")

_encode = msgspec.json.encode
_decode_mapping = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Irregular(Exception):
    """The text may be right or wrong, but it has to be parsed as a whole."""


class Blocks:
    def __init__(self, parse: Callable[[bytes], Any]) -> None:
        """`parse` gives the value of a piece, or raises Irregular."""
        self._parse = parse
        self._known: dict[bytes, dict[str, Any]] = {}
        self._remembered = 0

    def documents(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Each document as JSON, with the line that it begins on."""
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        other_breaks = not data.isascii() and any(each.encode() in data for each in "\x85\u2028\u2029")
        if other_breaks or b"\r" in data or not data.endswith(b"\n"):
            raise Irregular
        line, counted = 1, 0
        for start, end in _spans(_MARKER, data, 0, len(data) - 1):
            body = _COMMENTS.match(data, start, end).end()  # type: ignore[union-attr]
            if data.startswith((b" ", b"-", b"..."), body, end):
                raise Irregular
            if body > start:
                self._parse(data[start:body] + b"\na:")  # a comment, too, may hold what YAML forbids
            if body < end:
                line, counted = line + data.count(b"\n", counted, body), body
                yield line, self._document(data, body, end)

    def _document(self, data: bytes, first: int, last: int) -> bytes:
        """By positions, since the items of a List are most of the file and too much to copy."""
        document: dict[str, Any] = {}
        for start, end in _spans(_before_key(0), data, first, last):
            entry: dict[str, Any]
            if (parent := _PARENT.match(data, start, end)) and parent[3]:
                indent = len(parent[2])
                spans = _spans(_before_item(indent), data, parent.end(), end)
                items = [_with_blanks(self._item, data[at:to], indent) for at, to in spans]
                entry = {self._key(parent[1]): items}
            else:
                entry = _decode_mapping(_with_blanks(self._mapping, data[start:end], 0))
            if "kind" in entry and "kind" in document:
                raise Irregular
            document |= entry
        return _encode(document)

    def _mapping(self, text: bytes, indent: int) -> Any:
        if indent > MOST_INDENT:
            raise Irregular
        mapping: dict[str, Any] = {}
        keys = 0
        for piece in _before_key(indent).split(text):
            entry = self._known.get(piece) or self._remember(piece, self._entry(piece, indent))
            keys += len(entry)
            mapping |= entry
        if len(mapping) < keys:  # a key that comes twice puts the blanks out of order
            raise Irregular
        return mapping

    def _entry(self, text: bytes, indent: int) -> dict[str, Any]:
        parent = _PARENT.match(text)
        if not parent or (inner := len(parent[2])) + bool(parent[3]) <= indent:
            return self._leaf(text)
        body = text[parent.end() :]
        if parent[3]:
            value = [self._item(each, inner) for each in _before_item(inner).split(body)]
        else:
            value = self._mapping(body, inner)
        return {self._key(parent[1]): msgspec.Raw(_encode(value))}

    def _item(self, text: bytes, indent: int) -> Any:
        if _MAPPING_ITEM.match(text):
            return self._mapping(text.replace(b"-", b" ", 1), indent + 2)
        return self._parsed(text)[0]

    def _key(self, line: bytes) -> str:
        return next(iter(self._known.get(line) or self._remember(line, self._leaf(line))))

    def _leaf(self, text: bytes) -> dict[str, Any]:
        if not _KEY.match(text) or not isinstance(entry := self._parsed(text), dict):
            raise Irregular
        return entry

    def _parsed(self, text: bytes) -> Any:
        value = self._parse(text)
        # Only within one scalar are blanks sure to keep their order.
        if text.count(_BLANK) > 1 and not (type(value) is dict and [*map(type, value.values())] == [str]):
            raise Irregular
        return value

    def _remember(self, text: bytes, entry: dict[str, Any]) -> dict[str, Any]:
        if self._remembered > _MOST_REMEMBERED:
            self._known.clear()
            self._remembered = 0
        self._remembered += len(text)
        self._known[text] = entry
        return entry


def _with_blanks(read: Callable[[bytes, int], Any], text: bytes, indent: int) -> msgspec.Raw:
    """What varies is taken out, so that more entries are alike, and put back into the JSON in order."""
    parts = _VARYING.split(text)
    taken = [*parts[1::2], b""]
    with suppress(Irregular):
        around = _encode(read(_BLANK.join(parts[::2]), indent)).split(_BLANK)
        if len(around) == len(taken):  # or one was in a comment
            return msgspec.Raw(b"".join(chain.from_iterable(zip(around, taken, strict=True))))
    return msgspec.Raw(_encode(read(text, indent)))


@cache
def _before_key(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?=%b[^ \n#-])" % (b" " * indent))


@cache
def _before_item(indent: int) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?=%b-(?![^ \n]))" % (b" " * indent))


def _spans(between: re.Pattern[bytes], data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    for found in between.finditer(data, start, end):
        yield start, found.start()
        start = found.end()
    yield start, end
