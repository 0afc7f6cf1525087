"""Decode the few fields that we need from Kubernetes' own objects, fast, and say what is wrong with them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from provisor.api.units import quoted, read_time
from provisor.model.errors import InvalidInput
from provisor.model.labels import Labels
from provisor.model.values import EMPTY, FrozenMap

T = TypeVar("T")
Json = bytes | Raw
Body = dict[str, Any]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]

DEFAULT_NAMESPACE = "default"
# In these maps a null is an empty string, as it is to Go.
_TEXT_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels"}
_MISMATCH = re.compile(r"Expected `(.*?)`, got `(.*?)`")
_MISSING = re.compile(r"Object missing required field `(.*?)`")
_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
}


class Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an object as it is sent. Fields that it does not name are skipped, and never kept."""


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""
    controller: bool = False


class Meta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = EMPTY
    annotations: dict[str, str] = EMPTY
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def created(self) -> float:
        return time_of(self.creation_timestamp, "metadata.creationTimestamp") or 0.0

    @property
    def deleted(self) -> float | None:
        return time_of(self.deletion_timestamp, "metadata.deletionTimestamp")

    @property
    def controller(self) -> OwnerReference | None:
        return next((each for each in self.owner_references if each.controller), None)


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str | None = None

    @property
    def changed(self) -> float | None:
        return time_of(self.last_transition_time, "status.conditions.lastTransitionTime")


def time_of(text: str | None, field: str) -> float | None:
    try:
        return read_time(text) if text else None
    except InvalidInput as error:
        raise error.within(field=field) from None


def shared_labels(labels: dict[str, str]) -> Labels:
    """One object for equal labels: replicas then cost no memory, and compare by identity."""
    return _shared(tuple(labels.items())) if labels else EMPTY


@lru_cache(maxsize=32768)
def _shared(items: tuple[tuple[str, str], ...]) -> Labels:
    return FrozenMap(items)


def tidy(value: Any, key: str = "") -> Any:
    """A value as kubectl would send it and the server read it: without nulls, and 2.0 as 2."""
    if isinstance(value, dict):
        if key in _TEXT_MAPS:
            return {name: "" if each is None else each for name, each in value.items()}
        return {
            name: each if type(each) is str else tidy(each, name)
            for name, each in value.items()
            if each is not None
        }
    if isinstance(value, list):
        return [tidy(each) for each in value if each is not None]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


class Reader(Generic[T]):
    """Decodes JSON as one type. Only input that fails the quick way is tidied and tried again."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def __call__(self, raw: Json) -> T:
        try:
            return self._decode(raw)
        except msgspec.ValidationError:
            return convert(body_of(raw), self._shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _not_json(str(error)) from None


def body_of(raw: Json) -> Any:
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _not_json(str(error)) from None


def _not_json(detail: str) -> InvalidInput:
    return InvalidInput(cause=f"it cannot be decoded: {detail}", fix="correct it, and save it as UTF-8")


def convert(body: Any, shape: type[T]) -> T:
    try:
        body = tidy(body)
        return msgspec.convert(body, shape)
    except RecursionError:
        raise InvalidInput(cause="it is nested too deeply", fix="flatten it") from None
    except msgspec.ValidationError as error:
        raise _explained(str(error), body) from None


def _explained(message: str, body: Any) -> InvalidInput:
    what, _, place = message.partition(" - at `$")
    field = place.rstrip("`").lstrip(".")
    if missing := _MISSING.match(what):
        return InvalidInput(field=missing[1], cause="it is missing", fix="add it").within(field=field)
    if mismatch := _MISMATCH.match(what):
        wanted = mismatch[1].split(" | ")
        field, value = _locate(body, field, mismatch[2])
        word = "a quantity" if "float" in wanted and "str" in wanted else _WORDS.get(wanted[0], wanted[0])
        return wrong_type(value, word).within(field=field)
    if what.startswith(("Expected `int` <", "Expected `int` >")):
        return InvalidInput(field=field, cause="it is out of range", fix="use a number that fits in 32 bits")
    return InvalidInput(field=field, cause=what.replace("`", ""), fix="correct the value")


def _locate(body: Any, field: str, found: str) -> tuple[str, Any]:
    """The value at a path of msgspec's, and that path with map keys in place of its `[...]`."""
    path, value = "", body
    for name, index in re.findall(r"([^.\[\]]+)|\[(\d+|\.\.\.)\]", field):
        if index.isdigit():
            path, value = f"{path}[{index}]", value[int(index)]
            continue
        kind = {"array": "list", "object": "dict"}.get(found, found)
        key = name or next((key for key in value if type(value[key]).__name__ == kind), next(iter(value)))
        path, value = f"{path}.{key}", value[key]
    return path.lstrip("."), value


def wrong_type(value: object, wanted: str) -> InvalidInput:
    # Lists and mappings are not shown, since they may hold a pod's environment.
    shown = {dict: "a mapping", list: "a list", bool: str(value).lower()}.get(type(value)) or quoted(value)
    if wanted == "text" and isinstance(value, int | float):
        return InvalidInput(cause=f"{shown} is not text", fix="put quotes around it")
    return InvalidInput(cause=f"{shown} is not {wanted}", fix=f"write {wanted} here")


def one_of(value: str, allowed: tuple[str, ...], field: str) -> None:
    if value not in allowed:
        raise InvalidInput(
            field=field,
            cause=f"{quoted(value)} is not allowed",
            fix=f"use one of {', '.join(filter(None, allowed))}",
        )


class Document(msgspec.Struct, frozen=True, gc=False):
    """One object of a file, not yet decoded."""

    file: str
    api_version: str
    kind: str
    raw: Json

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def body(self) -> Body:
        body: Body = body_of(self.raw)
        return {**body, "apiVersion": self.api_version, "kind": self.kind}


def merge_patch(before: Mapping[str, Any], after: Mapping[str, Any]) -> Body:
    """A JSON merge patch that sets all of `after` and removes what only `before` has."""
    patch: Body = dict.fromkeys(before)
    for key, value in after.items():
        nested = isinstance(value, Mapping) and isinstance(before.get(key), Mapping)
        patch[key] = merge_patch(before[key], value) if nested else value
    return patch
