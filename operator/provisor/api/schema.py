"""The blocks that our resources' schemas are built from.

A field holds the model's value (seconds, millicores) once validated, and is dumped as manifests write it.
The string below a field is its description in the CRD and the docs.
"""

import difflib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from provisor.api import units
from provisor.api.wire import Body, Meta, convert, tidy, wrong_type
from provisor.model.errors import InvalidInput
from provisor.model.labels import Labels
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap, Value

S = TypeVar("S", bound="Schema")
Rule = tuple[str, str]  # a CEL expression that the API server checks, and its message
NEVER = math.inf

_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_WORD_FIX = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_WANTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}


def cel(checks: Sequence[Rule]) -> dict[str, Any]:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


def _add_rules(schema: dict[str, Any], cls: type[Any]) -> None:
    if cls.RULES:
        schema.update(cel(cls.RULES))


class Schema(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        defer_build=True,
        json_schema_extra=_add_rules,
    )
    RULES: ClassVar[tuple[Rule, ...]] = ()

    def dump(self) -> Body:
        """As in a manifest, without the fields that are None."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)

    def brief(self) -> Body:
        """As `dump`, and without the fields that have their default."""
        return self.model_dump(
            mode="json", by_alias=True, exclude_none=True, exclude_defaults=True, warnings=False
        )


@dataclass(frozen=True)
class _Extra:
    openapi: tuple[tuple[str, Any], ...]

    def __hash__(self) -> int:
        return id(self)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return {**handler(core), **dict(self.openapi)}


def extra(**openapi: Any) -> Any:
    """Annotated metadata: more keys for the field's OpenAPI schema."""
    return _Extra(tuple(openapi.items()))


def rules(*checks: Rule) -> Any:
    """Annotated metadata: CEL rules on the field. Bound its size, or the API server refuses their cost."""
    return extra(**cel(checks))


def coded(read: Callable[[Any], Any], write: Callable[[Any], Any], **openapi: Any) -> Any:
    """Annotated metadata for a field that is held in another form than it is written."""
    return _Coded(PlainValidator(read), PlainSerializer(write), WithJsonSchema(openapi))


@dataclass(frozen=True)
class _Coded:
    validator: PlainValidator
    serializer: PlainSerializer
    openapi: WithJsonSchema

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler.generate_schema(Annotated[Any, self.validator, self.serializer])

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return self.openapi.__get_pydantic_json_schema__(core, handler)


def _text(pattern: str, longest: int, what: str, fix: str) -> Any:
    matches = lru_cache(4096)(re.compile(pattern).fullmatch)  # A catalog repeats its labels.

    def read(text: object) -> str:
        if not isinstance(text, str):
            raise wrong_type(text, "text")
        if len(text) > longest or not matches(text):
            raise InvalidInput(cause=f"{units.quoted(text)} is not a valid {what}", fix=f"use {fix}")
        return text

    return coded(read, str, type="string", pattern=f"^{pattern}$", maxLength=longest)


def mapping(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong_type(value, "a mapping")
    return value


def _int_or_string(value: object) -> int | str:
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise wrong_type(value, "a whole number or text")
    return value


def or_none(seconds: float) -> float | None:
    return None if seconds == NEVER else seconds


def or_never(seconds: float | None) -> float:
    return NEVER if seconds is None else seconds


# No OpenAPI type covers 2, 0.5 and "500m" at once. With none stated, each check applies to its own kind.
NUMBER_OR_TEXT: dict[str, Any] = {"x-kubernetes-preserve-unknown-fields": True, "minimum": 0}
QUANTITY: dict[str, Any] = {**NUMBER_OR_TEXT, "pattern": units.QUANTITY_PATTERN, "x-word": "quantity"}

Int32 = Annotated[int, Field(strict=True, ge=-(2**31), le=2**31 - 1)]
Count = Annotated[int, Field(strict=True, ge=0, le=2**31 - 1)]
Name = Annotated[str, _text(_SUBDOMAIN, 253, "name", "lower-case letters, digits, '-' and '.'")]
LabelKey = Annotated[
    str, _text(f"({_SUBDOMAIN}/)?{_WORD}", 317, "key", f"an optional domain and '/', then {_WORD_FIX}")
]
LabelValue = Annotated[str, _text(f"({_WORD})?", 63, "label value", _WORD_FIX)]
LabelMap = Annotated[dict[LabelKey, LabelValue], AfterValidator(FrozenMap)]
IntOrString = Annotated[
    int | str, coded(_int_or_string, lambda same: same, **{"x-kubernetes-int-or-string": True})
]
ResourceList = Annotated[
    FrozenMap[int],
    coded(
        lambda value: units.read_amounts(mapping(value)),
        units.write_resources,
        type="object",
        additionalProperties=QUANTITY,
    ),
]
_DURATION: dict[str, Any] = {"type": "string", "maxLength": 64, "x-word": "duration"}
Duration = Annotated[
    float,
    coded(units.read_duration, units.write_duration, pattern=f"^{units.DURATION_PATTERN}$", **_DURATION),
]
DurationOrNever = Annotated[
    float,
    coded(
        lambda text: or_never(units.read_optional_duration(text)),
        units.write_duration,
        pattern=f"^({units.DURATION_PATTERN}|{units.NEVER_WORD})$",
        **_DURATION,
    ),
]
Time = Annotated[
    float, coded(lambda text: units.read_time(str(text)), units.write_time, type="string", format="date-time")
]
Money = Annotated[
    float,
    coded(
        units.read_money,
        units.write_money,
        pattern=units.MONEY_PATTERN,
        **NUMBER_OR_TEXT,
        **{"x-word": "money"},
    ),
]
Price = Annotated[float, coded(units.read_money, float, type="number", minimum=0)]


class Condition(Schema):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None
    observed_generation: int | None = None


Conditions = Annotated[
    list[Condition], extra(**{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]})
]


def with_condition(
    conditions: Sequence[Body], kind: str, ok: bool | None, reason: Reason, now: float, generation: int = 0
) -> list[Body]:
    """The conditions with this one set. Its time moves only when its status does."""
    status = "Unknown" if ok is None else str(ok)
    old = next((each for each in conditions if each.get("type") == kind), {})
    since = old.get("lastTransitionTime") if old.get("status") == status else None
    new = {
        "type": kind,
        "status": status,
        "reason": reason.code,
        "message": reason.message,
        "lastTransitionTime": since or units.write_time(math.floor(now)),
        **({"observedGeneration": generation} if generation else {}),
    }
    return [new if each is old else each for each in conditions] if old else [*conditions, new]


def other_conditions(body: Mapping[str, Any], *own: str) -> str:
    """An object's conditions but for these types, as JSON."""
    status = body.get("status")
    conditions = status.get("conditions") if isinstance(status, Mapping) else None
    listed = conditions if isinstance(conditions, list) else []
    return json.dumps([each for each in listed if isinstance(each, dict) and each.get("type") not in own])


class Metadata(Value, frozen=True):
    name: str
    namespace: str
    uid: str
    version: str
    generation: int
    created: float
    deleted: float | None
    finalizers: tuple[str, ...]
    labels: Labels
    annotations: Labels


def read_metadata(body: Mapping[str, Any]) -> Metadata:
    try:
        meta = convert(body.get("metadata") or {}, Meta)
    except InvalidInput as error:
        raise error.within(field="metadata") from None
    if not meta.name:
        raise InvalidInput(field="metadata.name", cause="it is missing", fix="give the object a name")
    return Metadata(
        meta.name,
        meta.namespace,
        meta.uid,
        meta.resource_version,
        meta.generation,
        meta.created,
        meta.deleted,
        meta.finalizers,
        FrozenMap(meta.labels),
        FrozenMap(meta.annotations),
    )


def validate(cls: type[S], data: object, field: str = "spec", *, lenient: bool = False) -> S:
    """`lenient` skips unknown fields, so that what a later release wrote still opens after a rollback."""
    try:
        return cls.model_validate({} if data is None else tidy(data), extra="ignore" if lenient else None)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    # A misspelt field also leaves the right one missing, and the misspelling is the better clue.
    error = next((each for each in errors if each["type"] == "extra_forbidden"), errors[0])
    steps = [step for step in error["loc"] if step != "[key]"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    raise _explained(cls, error).within(field=path).within(field=field)


def _explained(cls: type[Schema], error: Mapping[str, Any]) -> InvalidInput:
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    if isinstance(context.get("error"), InvalidInput):
        return context["error"]  # type: ignore[no-any-return]
    if kind == "missing":
        return InvalidInput(cause="it is missing", fix="add it")
    if kind == "extra_forbidden":
        known = _fields_at(cls, error["loc"][:-1])
        close = difflib.get_close_matches(str(error["loc"][-1]), known, 1)
        fix = f"did you mean {close[0]}?" if close else f"remove it, or use one of {', '.join(known)}"
        return InvalidInput(cause="there is no such field", fix=fix)
    if kind in _WANTED:
        return wrong_type(value, _WANTED[kind])
    if kind in ("literal_error", "enum"):
        return InvalidInput(cause=f"{units.quoted(value)} is not allowed", fix=f"use {context['expected']}")
    shown = "it" if isinstance(value, list | dict) else units.quoted(value)
    demand = error["msg"].removeprefix("Value error, ").replace(" after validation", "")
    return InvalidInput(cause=f"{shown} is not allowed", fix=re.sub(r"^\w+ should", "it should", demand))


def _fields_at(cls: type[Schema], path: Sequence[str | int]) -> list[str]:
    fields = {each.alias or name: each.annotation for name, each in cls.model_fields.items()}
    for index, step in enumerate(path):
        if step in fields and (inner := schema_in(fields[str(step)])):
            return _fields_at(inner, path[index + 1 :])
    return list(fields)


def schema_in(annotation: Any) -> type[Schema] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(schema_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Schema) else None


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    path: str
    wide: bool = False


@dataclass(frozen=True)
class Crd:
    kind: str
    plural: str
    short: str
    namespaced: bool
    description: str
    spec: type[Schema]
    status: type[Schema]
    columns: tuple[Column, ...] = ()
    rules: tuple[Rule, ...] = ()  # on the whole object
