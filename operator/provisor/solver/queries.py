"""Which pods a spread or an affinity term counts, found through an index on their labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from provisor.model.labels import Labels, Requirement, Selector
from provisor.model.pods import PodTerm, Spread
from provisor.solver.hosts import HostSummary, Identity, Label


class Clause(NamedTuple):
    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Query(NamedTuple):
    clauses: tuple[Clause, ...]  # one pod must match all
    living_only: bool = False

    @staticmethod
    def of_spread(spread: Spread, target: str) -> "Query":
        # The scheduler counts nothing for an empty selector, though it matches every pod.
        selector = spread.selector if spread.selector and spread.selector.requirements else None
        return Query((Clause(selector, (target,)),), True)

    @staticmethod
    def of_terms(terms: Iterable[PodTerm], target: str) -> "Query":
        return Query(
            tuple(
                Clause(
                    term.selector,
                    term.namespaces or ((target,) if term.namespace_selector is None else ()),
                    term.namespace_selector,
                )
                for term in terms
            )
        )


class Queries:
    """Numbers queries. All of them must be entered before the first pod is matched."""

    def __init__(self, namespaces: Mapping[str, Labels]) -> None:
        self._namespaces = namespaces
        self._numbers: dict[Query, int] = {}
        self._by_label: dict[Label, list[tuple[int, Query]]] = defaultdict(list)
        self._unindexed: list[tuple[int, Query]] = []
        self._matched: dict[Identity, tuple[int, ...]] = {}

    def number(self, query: Query) -> int:
        number = self._numbers.get(query)
        if number is None:
            number = self._numbers[query] = len(self._numbers)
            selectors = [clause.selector for clause in query.clauses if clause.selector is not None]
            if len(selectors) == len(query.clauses):
                needed = [rule for each in selectors for rule in each.requirements if rule.operator == "In"]
                if not needed:
                    self._unindexed.append((number, query))
                else:
                    # Selectors often share a label such as the team's, so the least used one is taken.
                    rule = min(needed, key=self._crowding) if len(needed) > 1 else needed[0]
                    for value in set(rule.values):
                        self._by_label[rule.key, value].append((number, query))
        return number

    def _crowding(self, rule: Requirement) -> int:
        return sum(len(self._by_label.get((rule.key, value), ())) for value in rule.values)

    def matching(self, identity: Identity) -> tuple[int, ...]:
        if not self._numbers:
            return ()
        found = self._matched.get(identity)
        if found is None:
            candidates = [each for label in identity.labels.items() for each in self._by_label.get(label, ())]
            found = self._matched[identity] = tuple(
                sorted(
                    number for number, query in candidates + self._unindexed if self._counts(query, identity)
                )
            )
        return found

    def candidates(self, summary: HostSummary, wanted: set[Label] | None) -> Iterable[Identity]:
        """The kinds of pod on a host that carry one of the labels; all of them for None."""
        if wanted is None:
            return summary.identities()
        by_label = summary.by_label()
        return {identity for label in by_label.keys() & wanted for identity in by_label[label]}

    def labels_of(self, numbers: Iterable[int]) -> set[Label] | None:
        """Labels of which a pod needs one to match any of these queries, or None if it may need none."""
        chosen = set(numbers)
        if any(number in chosen for number, _ in self._unindexed):
            return None
        return {
            label for label, each in self._by_label.items() if any(number in chosen for number, _ in each)
        }

    def _counts(self, query: Query, pod: Identity) -> bool:
        if query.living_only and pod.terminating:
            return False
        for selector, namespaces, namespace_selector in query.clauses:
            if selector is None or not selector.matches(pod.labels):
                return False
            if pod.namespace not in namespaces:
                labels = {
                    "kubernetes.io/metadata.name": pod.namespace,
                    **self._namespaces.get(pod.namespace, {}),
                }
                if namespace_selector is None or not namespace_selector.matches(labels):
                    return False
        return True
