"""Match selectors against many nodes at once. A set of nodes is an integer with one bit for each."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from provisor.model.labels import NodeTerm, Requirement
from provisor.model.pods import PodSpec
from provisor.solver.arrays import ints, to_bits
from provisor.solver.kernels.tables import Bools, Ints

NAME = "metadata.name"  # the node's name, held as one more label
_MOST_REMEMBERED = 10_000


class Column(NamedTuple):
    """One label of many nodes: node i has `values[codes[i]]`, and None where it lacks the label."""

    codes: NDArray[np.signedinteger]  # of 32 bits where they are kept: a market may have a million offers
    values: list[str | None]

    @staticmethod
    def of(values: Sequence[str | None]) -> "Column":
        distinct = {value: code for code, value in enumerate(dict.fromkeys(values))}
        return Column(np.fromiter(map(distinct.__getitem__, values), np.int32, len(values)), list(distinct))

    @staticmethod
    def joined(parts: Iterable["Column"]) -> "Column":
        codes, values = [ints([])], list[str | None]()
        for part in parts:
            codes.append(part.codes + len(values))
            values += part.values
        return Column(np.concatenate(codes, dtype=np.int32), values)

    def take(self, rows: Ints) -> "Column":
        return Column(self.codes[rows], self.values)

    def otherwise(self, fallback: "Column") -> "Column":
        absent = np.array([value is None for value in self.values], bool)[self.codes]
        codes = np.where(absent, fallback.codes + len(self.values), self.codes)
        return Column(codes, self.values + fallback.values)

    def passing(self, rule: Requirement) -> Bools:
        return np.array(list(map(rule.allows, self.values)), bool).take(self.codes)

    def ranked(self) -> tuple[Ints, list[str]]:
        """Each node's value as an index into the sorted values in use, or -1."""
        used = np.flatnonzero(np.bincount(self.codes)).tolist()
        names = sorted({value for code in used if (value := self.values[code]) is not None})
        rank: dict[str | None, int] = {name: index for index, name in enumerate(names)}
        return ints([rank.get(value, -1) for value in self.values])[self.codes], names


class Index:
    """The labels of some nodes. A column is read only when a rule names it."""

    def __init__(self, size: int, read: Callable[[str], Column]) -> None:
        self.size, self.all = size, (1 << size) - 1
        self._read = read
        self._columns: dict[str, Column] = {}
        self._codes: dict[str, dict[str | None, list[int]]] = {}
        self._ranked: dict[str, tuple[Ints, list[str]]] = {}
        self._sets: dict[Hashable, int] = {}

    def column(self, key: str) -> Column:
        if key not in self._columns:
            self._columns[key] = self._read(key)
        return self._columns[key]

    def ranked(self, key: str) -> tuple[Ints, list[str]]:
        if key not in self._ranked:
            self._ranked[key] = self.column(key).ranked()
        return self._ranked[key]

    def passing(self, rule: Requirement) -> int:
        found = self._sets.get(rule)
        if found is None:
            if len(self._sets) > _MOST_REMEMBERED:
                self._sets = {}
            found = self._sets[rule] = self._evaluate(rule)
        return found

    def _evaluate(self, rule: Requirement) -> int:
        if not self.size:
            return 0
        column = self.column(rule.key)
        if rule.operator == "Exists" and None not in column.values:
            return self.all
        if rule.operator not in ("In", "NotIn"):
            return to_bits(column.passing(rule))
        # Thousands of pods may each name one of thousands of hosts, so values are looked up, not scanned.
        if rule.key not in self._codes:
            codes: dict[str | None, list[int]] = {}
            for code, value in enumerate(column.values):
                codes.setdefault(value, []).append(code)
            self._codes[rule.key] = codes
        named = np.zeros(len(column.values), bool)
        named[[code for value in rule.values for code in self._codes[rule.key].get(value, ())]] = True
        return to_bits(named[column.codes]) ^ (self.all if rule.operator == "NotIn" else 0)

    def having(self, key: str) -> int:
        return self.passing(Requirement(key, "Exists"))

    def matching(self, terms: Sequence[NodeTerm]) -> int:
        """The nodes that match any of the terms; all of them if there is none."""
        found = 0 if terms else self.all
        for term in terms:
            nodes = self.all if term.labels or term.fields else 0
            for rule in term.labels:
                nodes &= self.passing(rule)
            for rule in term.fields:
                nodes &= self.passing(Requirement(NAME, rule.operator, rule.values))
            found |= nodes
        return found

    def selected(self, spec: PodSpec) -> int:
        nodes = self.matching(spec.node_terms)
        for key, value in spec.node_selector.items():
            nodes &= self.passing(Requirement(key, "In", (value,)))
        return nodes
