"""Account for every field of an object that is imported. What nothing takes is reported as unsupported."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from provisor.api.wire import Body, wrong_type
from provisor.model.values import Value

_WORDS = {dict: "a mapping", list: "a list", str: "text", bool: "true or false", int: "a whole number"}


class Outcome(StrEnum):
    KEPT = "kept"
    CHANGED = "changed"
    UNSUPPORTED = "unsupported"


class Finding(Value, frozen=True):
    source: str  # Kind/name
    field: str
    outcome: Outcome
    note: str = ""
    affects_plans: bool = True  # false for what only a launch needs


class Fields:
    """One mapping of the source. Fields are taken out of it as they are dealt with."""

    def __init__(
        self, source: str, path: str, data: object, findings: list[Finding], plans: bool = True
    ) -> None:
        if not isinstance(data, dict):
            raise wrong_type(data, _WORDS[dict]).within(obj=source, field=path)
        self.source, self.path, self.findings, self.plans = source, path, findings, plans
        self._data: Body = dict(data)
        self._children: list[Fields] = []

    def __contains__(self, name: str) -> bool:
        return name in self._data

    def _at(self, name: str) -> str:
        return f"{self.path}.{name}" if name else self.path

    def take(self, name: str, kind: type = object) -> Any:
        """The field's value, or None. The caller says what became of it."""
        value = self._data.pop(name, None)
        if value is not None and not isinstance(value, kind):
            raise wrong_type(value, _WORDS[kind]).within(obj=self.source, field=self._at(name))
        return value

    def take_rest(self) -> Body:
        rest, self._data = self._data, {}
        return rest

    def child(self, name: str, *, plans: bool | None = None) -> "Fields":
        return self._adopt(
            self._at(name), self.take(name, dict) or {}, self.plans if plans is None else plans
        )

    def items(self, name: str) -> Iterator["Fields"]:
        for index, item in enumerate(self.take(name, list) or ()):
            yield self._adopt(f"{self._at(name)}[{index}]", item, self.plans)

    def _adopt(self, path: str, data: object, plans: bool) -> "Fields":
        self._children.append(Fields(self.source, path, data, self.findings, plans))
        return self._children[-1]

    def keep(self, name: str, into: Body, as_name: str = "", kind: type = object) -> None:
        if (value := self.take(name, kind)) is not None:
            into[as_name or name] = value
            self.kept(name, f"as {as_name}" if as_name else "")

    def kept(self, name: str, note: str = "") -> None:
        self.findings.append(Finding(self.source, self._at(name), Outcome.KEPT, note, self.plans))

    def changed(self, name: str, note: str) -> None:
        self.findings.append(Finding(self.source, self._at(name), Outcome.CHANGED, note, self.plans))

    def lost(self, name: str, note: str, *, plans: bool = True) -> None:
        self.findings.append(
            Finding(self.source, self._at(name), Outcome.UNSUPPORTED, note, self.plans and plans)
        )

    def finish(self) -> None:
        for name in self.take_rest():
            self.lost(name, "provisor has no such setting")
        for child in self._children:
            child.finish()

    def fixed(self, name: str, ours: object) -> None:
        """A setting that has one value here."""
        theirs, shown = self.take(name), str(ours).lower()
        if theirs == ours:
            self.kept(name, f"always {shown}")
        elif theirs is not None:
            self.lost(name, f"it is always {shown}")

    def refused(self, name: str, note: str, *, plans: bool = True) -> None:
        """Take back that a field was kept, since the result would not work."""
        self.findings[:] = [
            each
            for each in self.findings
            if (each.source, each.outcome) != (self.source, Outcome.KEPT)
            or not each.field.startswith(self._at(name))
        ]
        self.lost(name, note, plans=plans)
