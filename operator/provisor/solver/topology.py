"""Turn the rules between pods into counters: what each pod adds to, and what it reads."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from provisor.model import keys
from provisor.model.labels import Labels
from provisor.model.plan import Problem
from provisor.model.pods import Daemon, HostPort, PodSpec, PodTerm, Spread
from provisor.solver.arrays import Numbering
from provisor.solver.hosts import Identity
from provisor.solver.kernels.tables import (
    ATTRACT,
    LIKE_APART,
    LIKE_NEAR,
    LIKE_SHAPES,
    NONE,
    REPEL,
    SHARE,
    SPREAD,
)
from provisor.solver.node_filters import Shapes
from provisor.solver.pod_classes import PodClasses, Profile
from provisor.solver.queries import Queries, Query
from provisor.solver.sizing import Share, Sizing

# Weights in the scale of preferred terms, 1 to 100, for the soft rules that have none of their own.
_SOFT_SPREAD, _SOFT_TAINT = 50, 150

# What a counter counts: the pods that a query matches, those that repel them, or the users of something.
MATCHED, REPELLING, PORT, SHARED = "matched", "repelling", "port", "shared"


class Rule(NamedTuple):
    """One row of `tables.RULE`."""

    kind: int
    counter: int
    amount: int = 1
    own: int = 0
    detail: int = 0


class PodRules(NamedTuple):
    """A rule set: the counters that a pod adds to, and the rules by which it reads them."""

    adds: tuple[int, ...] = ()
    rules: tuple[Rule, ...] = ()
    fence: int = NONE  # the domain set that its gang is kept within


class Domains(NamedTuple):
    key: str
    shapes: int  # those that lie in a domain, if they have the key


class PodCounter(NamedTuple):
    role: str
    subject: Hashable
    domain_set: int


def _owned(rule: Rule) -> Rule:
    return Rule(rule.kind, rule.counter, rule.amount, 1, rule.detail)


class Topology:
    def __init__(
        self, problem: Problem, shapes: Shapes, sizing: Sizing, pod_classes: PodClasses, masks: Numbering[int]
    ) -> None:
        self._problem, self._shapes, self._sizing, self._masks = problem, shapes, sizing, masks
        self.domain_sets, self.counters, self.rule_sets = (
            Numbering[Domains](),
            Numbering[PodCounter](),
            Numbering[PodRules](),
        )
        self.rule_sets[PodRules()] = 0
        self._plain_domain_sets: dict[str, int] = {}
        self._queries = Queries(problem.namespaces)
        self._readers: dict[int, list[int]] = defaultdict(list)  # query -> its counters
        self._repelled: dict[int, set[str]] = defaultdict(set)  # query -> keys over which somebody repels it
        self._ports = sorted({port for spec in pod_classes.constraints for port in spec.host_ports}, key=repr)
        self._readings: dict[tuple[int, str], list[Rule]] = {}
        for pod, constraint, _ in pod_classes.profiles:
            if (constraint, pod.namespace) not in self._readings:
                self._readings[constraint, pod.namespace] = sorted(self._read(pod.spec, pod.namespace))
        carried = {pod.labels for pod, _, _ in pod_classes.profiles}
        others = {each for labels in carried for each in shapes.host_table.repelling(labels)}
        others.update(
            (each.namespace, term)
            for each in shapes.daemons
            for term in each.spec.anti_affinity
            if term.selector and any(map(term.selector.matches, carried))
        )
        self._repellers = {(namespace, term): self._repel(term, namespace) for namespace, term in others}
        identities = [
            Identity(pod.namespace, pod.labels, pod.deleted is not None) for pod, _, _ in pod_classes.profiles
        ]
        matched = list(map(self._queries.matching, identities))
        self._barriers = {
            query: [
                self._counter(REPELLING, query, self.domain_set(key)) for key in sorted(self._repelled[query])
            ]
            for query in sorted(self._repelled.keys() & set().union(*matched))
        }
        self._known: dict[Hashable, int] = {}
        self._matched = matched

    def domain_set(self, key: str) -> int:
        """The domain set of a key that takes in every node."""
        if key not in self._plain_domain_sets:
            having = self._shapes.having(key) if key == keys.HOSTNAME else self._shapes.all
            self._plain_domain_sets[key] = self.domain_sets[Domains(key, having)]
        return self._plain_domain_sets[key]

    def _counter(self, role: str, subject: Hashable, domain_set: int) -> int:
        return self.counters[PodCounter(role, subject, domain_set)]

    def _on_node(self, role: str, subject: Hashable) -> int:
        return self._counter(role, subject, self.domain_sets[Domains(keys.HOSTNAME, self._shapes.all)])

    def _matching(self, query: int, domain_set: int) -> int:
        counter = self._counter(MATCHED, query, domain_set)
        if counter not in self._readers[query]:
            self._readers[query].append(counter)
        return counter

    def _repel(self, term: PodTerm, namespace: str) -> tuple[int, str]:
        query = self._queries.number(Query.of_terms([term], namespace))
        self._repelled[query].add(term.key)
        return query, term.key

    def _read(self, spec: PodSpec, namespace: str) -> Iterator[Rule]:
        """The rules of a spec. Whether a pod matches its own selectors is filled in later."""
        shapes, number = self._shapes, self._queries.number
        for spread in spec.spreads:
            counter = self._matching(
                number(Query.of_spread(spread, namespace)), self._spread_domain_set(spec, spread)
            )
            skew = max(1, spread.max_skew)
            if spread.hard:
                yield Rule(SPREAD, counter, skew, detail=spread.min_domains)
            else:
                yield Rule(LIKE_APART, counter, skew, detail=_SOFT_SPREAD)
        for term in spec.affinity:
            yield Rule(
                ATTRACT,
                self._matching(number(Query.of_terms(spec.affinity, namespace)), self.domain_set(term.key)),
            )
        for term in spec.anti_affinity:
            yield Rule(REPEL, self._matching(self._repel(term, namespace)[0], self.domain_set(term.key)))
        for kind, terms in (LIKE_NEAR, spec.preferred_affinity), (LIKE_APART, spec.preferred_anti_affinity):
            for term in terms:
                counter = self._matching(number(Query.of_terms([term], namespace)), self.domain_set(term.key))
                yield Rule(kind, counter, detail=max(1, term.weight))
        for preference in spec.node_preferences:
            if liked := shapes.matching([preference.term]):
                yield Rule(LIKE_SHAPES, self._masks[liked], detail=preference.weight)
        for taint in shapes.soft_taints:
            if not any(each.tolerates(taint) for each in spec.tolerations):
                yield Rule(LIKE_SHAPES, self._masks[shapes.all & ~shapes.tainted[taint]], detail=_SOFT_TAINT)
        for port in self._ports if spec.host_ports else ():
            if any(map(port.clashes, spec.host_ports)):
                yield Rule(REPEL, self._on_node(PORT, port))

    def _spread_domain_set(self, spec: PodSpec, spread: Spread) -> int:
        shapes = self._shapes
        included = shapes.having(spread.key) if spread.key == keys.HOSTNAME else shapes.all
        for other in spec.spreads:
            if other.hard and other.key != spread.key:
                included &= shapes.having(other.key)
        if spread.honor_affinity:
            included &= shapes.selected(spec)
        if spread.honor_taints:
            included &= shapes.tolerated(spec.tolerations)
        return self.domain_sets[Domains(spread.key, included)]

    def of_profile(self, index: int, profile: Profile, shares: tuple[Share, ...]) -> int:
        pod, constraint, gang = profile
        matched, key = self._matched[index], "" if gang == NONE else self._problem.gangs[gang].topology_key
        name = (constraint, pod.namespace, matched, shares, key, None if pod.deleted is None else pod.labels)
        if name not in self._known:
            adds = [
                *self._adds(pod.spec, pod.namespace, matched),
                *(self._on_node(PORT, port) for port in pod.spec.host_ports),
                *(self._on_node(SHARED, share.name) for share in shares),
            ]
            rules = [
                *(Rule(REPEL, counter) for query in matched for counter in self._barriers.get(query, ())),
                *self._readings[constraint, pod.namespace],
                *(Rule(SHARE, self._on_node(SHARED, s.name), s.amount, detail=s.column) for s in shares),
            ]
            rules = [_owned(rule) if rule.counter in adds else rule for rule in rules]
            if pod.deleted is not None:
                rules = self._as_if_living(rules, pod.namespace, pod.labels)
            fence = self.domain_set(key) if key else NONE
            self._known[name] = self.rule_sets[
                PodRules(tuple(sorted(set(adds))), tuple(sorted(set(rules))), fence)
            ]
        return self._known[name]

    def _as_if_living(self, rules: list[Rule], namespace: str, labels: Labels) -> list[Rule]:
        """A terminating pod is counted by no spread, yet the room sought for it is for one that will be."""
        own = {
            each
            for query in self._queries.matching(Identity(namespace, labels))
            for each in self._readers[query]
        }
        return [_owned(rule) if rule.kind == SPREAD and rule.counter in own else rule for rule in rules]

    def _adds(self, spec: PodSpec, namespace: str, matched: Sequence[int]) -> Iterator[int]:
        for query in matched:
            yield from self._readers.get(query, ())
        for term in spec.anti_affinity:
            yield from self._barrier(self._queries.number(Query.of_terms([term], namespace)), term.key)

    def _barrier(self, query: int, key: str) -> list[int]:
        return [self._counter(REPELLING, query, self.domain_set(key))] if query in self._barriers else []

    def of_daemon_set(self, daemon_set: list[Daemon]) -> int:
        """The rule set of some daemons. Call it, and `seeds`, after every profile has its own."""
        adds: list[int] = []
        for daemon in daemon_set if self.counters else ():
            matched = self._queries.matching(Identity(daemon.namespace, daemon.labels))
            adds += self._adds(daemon.spec, daemon.namespace, matched)
            for name, size in daemon.spec.shared_memory.items():
                shares = self._sizing.region_shares((daemon.namespace, name), size)
                adds += (self._on_node(SHARED, share.name) for share in shares)
        return self.rule_sets[PodRules(tuple(sorted(adds)))]

    def seeds(self) -> Iterator[tuple[int, int, int]]:
        """Counter, host and count for the pods that are already placed."""
        wanted = self._queries.labels_of(query for query, counters in self._readers.items() if counters)
        repellers = {each for each, (query, _) in self._repellers.items() if query in self._barriers}
        sharing = any(each.role == SHARED for each in self.counters)
        for host, summary in enumerate(self._shapes.host_table.summaries if self.counters else ()):
            if wanted is None or wanted:
                for identity in self._queries.candidates(summary, wanted):
                    for query in self._queries.matching(identity):
                        for counter in self._readers.get(query, ()):
                            yield counter, host, summary.identities()[identity]
            for repeller in summary.repelling & repellers if repellers else ():
                for counter in self._barrier(*self._repellers[repeller]):
                    yield counter, host, 1
            if sharing:
                shares = [s for each in summary.regions.items() for s in self._sizing.region_shares(*each)]
                shares += [s for each in summary.volumes.items() for s in self._sizing.volume_shares(*each)]
                yield from ((self._on_node(SHARED, share.name), host, 1) for share in shares)

    def pins(self) -> list[list[int]]:
        """For each rule set, the domain sets in which another domain would change what a hard rule sees."""
        domain_sets, every = list(self.domain_sets), self._shapes.all_offers
        telling = [each.key != keys.HOSTNAME or each.shapes & every != every for each in domain_sets]
        if not any(telling):
            return [[] for _ in self.rule_sets]
        binding = (LIKE_NEAR, LIKE_APART) if self._problem.pay_for_preferences else ()
        read = {
            rule.counter
            for pod_rules in self.rule_sets
            for rule in pod_rules.rules
            if rule.kind <= ATTRACT or rule.kind in binding
        }
        domain_set_of = {
            counter: each.domain_set
            for each, counter in self.counters.items()
            if counter in read and telling[each.domain_set]
        }
        pins = []
        for pod_rules in self.rule_sets:
            counters = [
                *pod_rules.adds,
                *(rule.counter for rule in pod_rules.rules if rule.kind != LIKE_SHAPES),
            ]
            pins.append(
                sorted({pod_rules.fence, *(domain_set_of.get(each, NONE) for each in counters)} - {NONE})
            )
        return pins

    @cached_property
    def _subjects(self) -> list[tuple[str, Hashable, str]]:
        domain_sets = list(self.domain_sets)
        return [(role, subject, domain_sets[domain_set].key) for role, subject, domain_set in self.counters]

    def describe(self, rule: Rule) -> str:
        """A hard rule in words."""
        role, subject, key = self._subjects[rule.counter]
        if isinstance(subject, HostPort):
            return f"host port {subject.port}/{subject.protocol}, which another pod takes"
        if role == REPELLING:
            return f"another pod's anti-affinity over {key}"
        if rule.kind == SPREAD:
            least = f", minDomains {rule.detail}" if rule.detail > 1 else ""
            return f"its spread over {key} (maxSkew {rule.amount}{least})"
        return f"its {'anti-affinity' if rule.kind == REPEL else 'affinity'} over {key}"
