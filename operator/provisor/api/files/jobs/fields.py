"""Walk a manifest field by field, so that every error has its path."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from provisor.api.units import quoted
from provisor.api.wire import one_of, wrong_type
from provisor.model.errors import InvalidInput

# Low enough for `replica`, and too high for `maxReplicas` to be taken for `minReplicas`.
_MISSPELT = 0.87


@dataclass(frozen=True)
class Field:
    """A value of a manifest. It is false if it is absent, and so is every field below it."""

    value: Any
    path: str = ""
    unknown: list[InvalidInput] = field(default_factory=list)  # shared by all fields of one manifest

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, name: str) -> "Field":
        held = self.mapping()
        # Keys with a dot are labels or settings, of which any may exist.
        if held and name not in held and "." not in name:
            written = {each[:80].lower(): each for each in held}
            for close in get_close_matches(name.lower(), written, 1, _MISSPELT):
                slip = self._below(written[close])
                self.unknown.append(slip.error("there is no such field", f"did you mean {name}?"))
        return self._below(name)

    def _below(self, name: str) -> "Field":
        return Field(self.value.get(name) if self else None, f"{self.path}.{name}".lstrip("."), self.unknown)

    def holding(self, value: Any) -> "Field":
        return Field(value, self.path, self.unknown)

    def error(self, cause: str, fix: str) -> InvalidInput:
        return InvalidInput(field=self.path, cause=cause, fix=fix)

    def required(self, fix: str) -> "Field":
        if self.value in (None, "", [], {}):
            raise self.error("it is empty" if self else "it is missing", fix)
        return self

    def _typed(self, kind: type, word: str, default: Any) -> Any:
        if self and type(self.value) is not kind:
            raise wrong_type(self.value, word).within(field=self.path)
        return self.value if self else default

    def mapping(self) -> dict[str, Any]:
        held: dict[str, Any] = self._typed(dict, "a mapping", {})
        return held

    def entries(self) -> dict[str, "Field"]:
        return {name: self._below(name) for name in self.mapping()}

    def texts(self) -> dict[str, str]:
        return {name: each.text() for name, each in self.entries().items()}

    def items(self) -> list["Field"]:
        values = self._typed(list, "a list", [])
        return [Field(each, f"{self.path}[{index}]", self.unknown) for index, each in enumerate(values)]

    def text(self, default: str = "") -> str:
        return self._typed(str, "text", "") or default

    def flag(self) -> bool:
        return bool(self._typed(bool, "true or false", False))

    def choice(self, *allowed: str) -> str:
        """The first is the default."""
        one_of(chosen := self.text(allowed[0]), allowed, self.path)
        return chosen

    def count(self, default: int, least: int = 0) -> int:
        number: int = self._typed(int, "a whole number", default)
        if self and not least <= number < 2**31:
            raise self.error(f"{number} is not allowed", f"use {least} to {2**31 - 1}")
        return number

    def by_name(self, key: str = "name", unnamed: str = "") -> dict[str, "Field"]:
        """The items of a list. With `unnamed`, one that has no name gets that and its index."""
        found: dict[str, Field] = {}
        for index, item in enumerate(self.items()):
            name = item[key].text(f"{unnamed}{index}") if unnamed else item[key].required("name it").text()
            if found.setdefault(name, item) is not item:
                raise item[key].error(f"{quoted(name)} is used twice", "give each a name of its own")
        return found

    def has_condition(self, *types: str) -> bool:
        """Of a status."""
        return any(
            each["type"].text() in types and each["status"].text() == "True"
            for each in self["conditions"].items()
        )
