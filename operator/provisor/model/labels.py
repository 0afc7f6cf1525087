"""Labels, selectors, taints and tolerations, matched as the scheduler matches them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, Literal, TypeVar

from provisor.model.values import FrozenMap, Value

T = TypeVar("T")
Labels = FrozenMap[str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE = "NoSchedule", "PreferNoSchedule", "NoExecute"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    min_values: int = 0  # Provisioners only: a Machine's offerings must cover this many values of the key

    def allows(self, value: str | None) -> bool:
        """Whether a label with this value passes; None stands for a label that is absent."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        return f"{self.key} {self.operator}" + (f" [{', '.join(self.values)}]" if self.values else "")


class Selector(Value, frozen=True):
    """A label selector, with matchLabels written as In. Empty selects everything; None stands for null."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(rule.allows(labels.get(rule.key)) for rule in self.requirements)

    def __str__(self) -> str:
        return ", ".join(map(str, self.requirements)) or "everything"


class SelectorIndex(Generic[T]):
    """Finds the selectors that match some labels, without trying every one."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str] | None, list[tuple[Selector, T]]] = defaultdict(list)
        self._found: dict[Labels, list[T]] = {}

    def add(self, selector: Selector, entry: T) -> None:
        self._found.clear()
        needed = [rule for rule in selector.requirements if rule.operator == "In"]
        if not needed:
            self._by_label[None].append((selector, entry))
            return
        # Selectors often share a label such as the team's, so each is filed under its least used one.
        rule = min(needed, key=self._crowding) if len(needed) > 1 else needed[0]
        for value in set(rule.values):
            self._by_label[rule.key, value].append((selector, entry))

    def _crowding(self, rule: Requirement) -> int:
        return sum(len(self._by_label.get((rule.key, value), ())) for value in rule.values)

    def matching(self, labels: Labels) -> list[T]:
        if (found := self._found.get(labels)) is None:
            near = (pair for label in (None, *labels.items()) for pair in self._by_label.get(label, ()))
            found = self._found[labels] = [entry for selector, entry in near if selector.matches(labels)]
        return found


class NodeTerm(Value, frozen=True):
    """One term of a node affinity. A term with no requirement matches no node."""

    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()  # matchFields, all on metadata.name

    def matches(self, labels: Mapping[str, str], name: str) -> bool:
        return (
            bool(self.labels or self.fields)
            and all(rule.allows(labels.get(rule.key)) for rule in self.labels)
            and all(rule.allows(name) for rule in self.fields)
        )


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = NO_SCHEDULE

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> Taint | None:
    """The first taint that keeps a pod with these tolerations away."""
    for taint in taints:
        if taint.effect != PREFER_NO_SCHEDULE and not any(each.tolerates(taint) for each in tolerations):
            return taint
    return None
