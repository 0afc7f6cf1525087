"""YAML as kubectl reads it, within limits.

PyYAML's own loader types scalars differently (`1e3`, `1:30`, dates), overflows the stack on deep nesting,
and holds a whole cluster dump as nodes. So only its parser is used, and values are built from the events.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
import yaml
from yaml import events

from provisor.api.files.yaml_blocks import MOST_INDENT, Blocks, Irregular
from provisor.model.errors import InvalidInput

MOST_DEPTH = 200
MOST_ALIASED = 10_000_000  # values that aliases may stand for; text counts once for every 16 characters
_LARGE = 2**16  # bytes, from which a file is worth cutting into blocks

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS: dict[str, object] = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
# To kubectl `y` and `n` are always booleans, and so an error in a name. Other programs write them as text.
_LETTERS = {"y": True, "Y": True, "n": False, "N": False}
_SWITCHES = {"hostNetwork", "unschedulable", "suspend", "controller", "globalDefault"}
_SPECIAL_KEYS = _SWITCHES | _WORDS.keys()
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]+)|[0-9]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_NUMERIC = frozenset("+-.0123456789")
_TEXT_TAGS = ("tag:yaml.org,2002:str", "!")
_RENDER = "if it holds {{ }}, render the template first"
_WORD_ENTRY = re.compile(
    rb""" *([a-zA-Z][\w./-]{0,200}): (?:([\w/][\w./:@-]*+)(?<!:)|(["'])([\w./:@-]*)\3)"""
)
_NO_KEY, _MERGE = object(), object()


def too_deep() -> InvalidInput:
    return InvalidInput(cause=f"it is nested more than {MOST_DEPTH} levels deep", fix="flatten it")


def _plain(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in _NUMERIC and len(text) <= 64:
        digits = text.replace("_", "")
        if found := _INTEGER.fullmatch(digits):
            return int(digits, 8 if found[2] else 10 if found[1].isdigit() else 0)
        if _FLOAT.fullmatch(digits):
            return float(digits)
    return text


@dataclass(slots=True)
class _Open:
    """A list or mapping that has begun."""

    value: Any
    anchor: str | None
    began: int  # the size of the stream when it began
    key: Any = _NO_KEY  # of a mapping: the key whose value comes next


class _Builder:
    def __init__(self, data: bytes, most_depth: int = MOST_DEPTH) -> None:
        self._parser = _Parser(data)
        self._most_depth = most_depth
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._aliased = 0

    @property
    def has_aliases(self) -> bool:
        return self._aliased > 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        while not isinstance(event := self._parser.get_event(), events.StreamEndEvent):
            if isinstance(event, events.DocumentStartEvent):
                yield self._parser.peek_event().start_mark.line + 1, self._document()

    def _document(self) -> Any:
        next_event, size = self._parser.get_event, 0
        stack = [_Open([], None, 0)]
        top = stack[0]
        while (kind := type(event := next_event())) is not events.DocumentEndEvent:
            if kind is events.ScalarEvent:
                value = event.value
                weight = 1 + len(value) // 16
                size += weight
                if not event.style and event.tag not in _TEXT_TAGS:
                    value = _MERGE if value == "<<" and top.key is _NO_KEY else _plain(value)
                if event.anchor:
                    self._anchors[event.anchor] = (value, weight)
            elif kind is events.MappingStartEvent or kind is events.SequenceStartEvent:
                if len(stack) > self._most_depth:
                    raise too_deep().within(obj=_line(event))
                top = _Open({} if kind is events.MappingStartEvent else [], event.anchor, size)
                stack.append(top)
                size += 1
                continue
            elif kind is events.AliasEvent:
                value, weight = self._alias(event)
                size += weight
            else:
                closed = stack.pop()
                value, top = closed.value, stack[-1]
                if closed.anchor:
                    self._anchors[closed.anchor] = (value, size - closed.began)
                if len(stack) == 3 and stack[1].key == "items" and type(top.value) is list:
                    # An item of a List is packed at once, as JSON takes a tenth of the memory.
                    value = msgspec.Raw(msgspec.json.encode(value))
            if type(top.value) is list:
                top.value.append("<<" if value is _MERGE else value)
            elif top.key is _NO_KEY:
                top.key = value if type(value) is str else _key(value, event)
                if len(stack) == 2 and value == "kind" and value in top.value:
                    fix = "put a line with --- between the objects"
                    raise InvalidInput(obj=_line(event), cause="one document has two kinds", fix=fix)
            else:
                _set(top.value, top.key, value, event)
                top.key = _NO_KEY
        return stack[0].value[0]

    def _alias(self, event: Any) -> tuple[Any, int]:
        if event.anchor not in self._anchors:
            cause = f"the alias *{event.anchor} has no finished anchor before it"
            raise InvalidInput(obj=_line(event), cause=cause, fix="define it first, or put quotes around it")
        self._aliased += self._anchors[event.anchor][1]
        if self._aliased > MOST_ALIASED:
            cause = f"its aliases stand for more than {MOST_ALIASED:,} values"
            raise InvalidInput(obj=_line(event), cause=cause, fix="use fewer aliases of aliases")
        return self._anchors[event.anchor]


def _line(event: Any) -> str:
    return f"line {event.start_mark.line + 1}"


def _key(value: object, event: Any) -> object:
    if isinstance(value, list | dict | msgspec.Raw):
        raise InvalidInput(obj=_line(event), cause="a key is a list or a mapping", fix=_RENDER)
    return value if value is _MERGE else msgspec.json.encode(value).decode()


def _set(mapping: dict[str, Any], key: Any, value: Any, event: Any) -> None:
    if key is _MERGE:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in sources):
            raise InvalidInput(
                obj=_line(event), cause="<< merges only mappings", fix="give it a mapping's alias"
            )
        # As in kubectl, a merge replaces the keys that come before it.
        for source in reversed(sources):
            mapping.update(source)
    elif key in _SWITCHES and type(value) is str:
        mapping[key] = _LETTERS.get(value, value)
    else:
        mapping[key] = "<<" if value is _MERGE else value


def _piece(text: bytes) -> Any:
    """The value of some lines of a file. What depends on the rest of the file, or is wrong, is Irregular."""
    # Names, ids and times are most of what differs between pods, and a parser takes long to start.
    if (found := _WORD_ENTRY.fullmatch(text)) and (key := found[1].decode()) not in _SPECIAL_KEYS:
        return {key: _plain(found[2].decode()) if found[2] else found[4].decode()}
    builder = _Builder(text + b"\n", MOST_DEPTH - 2 * MOST_INDENT)
    try:
        ((_, value),) = builder.documents()
    except (yaml.YAMLError, InvalidInput, ValueError):
        raise Irregular from None
    if builder.has_aliases:
        raise Irregular
    return value


def read_yaml(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each document that is not empty, as JSON, with the line that it begins on."""
    if len(data) >= _LARGE:
        with suppress(Irregular):
            return iter(read_blocks(data))
    return read_whole(data)


def read_blocks(data: bytes) -> list[tuple[int, bytes]]:
    return list(Blocks(_piece).documents(data))


def read_whole(data: bytes) -> Iterator[tuple[int, bytes]]:
    try:
        for line, document in _Builder(data).documents():
            if document is not None:
                yield line, msgspec.json.encode(document)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise too_deep() from None
        mark = error.problem_mark or error.context_mark
        near = islice(io.BytesIO(data), max(0, mark.line - 1), mark.line + 1) if mark else ()
        templated = any(b"{{" in line for line in near)
        raise InvalidInput(
            obj=f"line {mark.line + 1}, column {mark.column + 1}" if mark else "",
            cause=f"it is not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}",
            fix=_RENDER if templated else "check the indentation (spaces, not tabs), colons and quotes there",
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InvalidInput(
            obj=f"line {line}", cause=f"it is not YAML text: {error.reason}", fix="save it as UTF-8"
        ) from None


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        misread = text in _LETTERS or _plain(text) != text
        return self.represent_scalar(_TEXT_TAGS[0], text, "|" if "\n" in text else '"' if misread else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_yaml(documents: Iterable[Any]) -> str:
    """With quotes around any text that kubectl would take for something else."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110, allow_unicode=True)
