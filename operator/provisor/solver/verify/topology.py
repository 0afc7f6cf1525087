"""Spread and (anti-)affinity, replayed in the plan's order.

A planned machine may become any of its shapes, independently of the others. So each rule is held
against the worst case: a pod counts wherever it might be, and helps only where it is sure to be.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from provisor.model import keys
from provisor.model.labels import Labels, untolerated
from provisor.model.plan import Problem
from provisor.model.pods import Daemon, Pod, PodSpec, PodTerm, Spread
from provisor.solver.verify.fit import could_hold
from provisor.solver.verify.sites import Shape, Site, for_sale

Values = frozenset[str | None]  # the values that a label may take; None stands for "in no domain"
Terms = tuple[PodTerm, ...]


@dataclass(eq=False)
class PlacedPod:
    """Where a pod is: on a site, if that takes one of these shapes. Only daemons have fewer than all."""

    site: Site
    shapes: list[Shape]


@dataclass
class PodCounter:
    """How many pods match something, by node, among the first `read` arrivals."""

    counts: Counter[PlacedPod] = field(default_factory=Counter)
    verdicts: dict[tuple[str, Labels], bool] = field(default_factory=dict)
    read: int = 0


class Domains:
    """The domains of one key. With a spread, only nodes that the spread takes into account have one."""

    def __init__(self, key: str, spec: PodSpec | None = None, spread: Spread | None = None) -> None:
        self.key, self.spec, self.spread = key, spec, spread
        self.known: dict[PlacedPod, Values] = {}

    def domain(self, shape: Shape) -> str | None:
        spec, spread = self.spec, self.spread
        left_out = (spec and spread) and (
            any(each.hard and each.key not in shape.labels for each in spec.spreads)
            or (spread.honor_affinity and not spec.selects(shape.labels, shape.name))
            or (spread.honor_taints and untolerated(shape.taints, spec.tolerations))
        )
        return None if left_out else shape.labels.get(self.key)

    def domains(self, placed: PlacedPod) -> Values:
        if placed not in self.known:
            shapes = placed.site.shapes
            self.known[placed] = frozenset(self.domain(s) if s in placed.shapes else None for s in shapes)
        return self.known[placed]

    def maybe_with(self, placed: PlacedPod, site: Site, shape: Shape) -> bool:
        """Whether the placed pod can be in the domain of `site`, when that takes this shape."""
        value = shape.labels.get(self.key)
        if value is None:
            return False
        return shape in placed.shapes if placed.site is site else value in self.domains(placed)

    def surely_with(self, placed: PlacedPod, site: Site, shape: Shape) -> bool:
        return self.maybe_with(placed, site, shape) and (
            placed.site is site or len(self.domains(placed)) == 1
        )


class Replay:
    def __init__(self, problem: Problem, sites: list[Site]) -> None:
        self.problem = problem
        self.placed_pods = {site: PlacedPod(site, site.shapes) for site in sites}
        self.started: dict[Site, PlacedPod] = {}
        self.arrivals: list[tuple[Pod | Daemon, PlacedPod]] = []
        self.repelling: dict[tuple[str, PodTerm], set[PlacedPod]] = defaultdict(set)
        self.pod_counters: dict[tuple[str, Spread | Terms], PodCounter] = defaultdict(PodCounter)
        self.domain_sets: dict[object, Domains] = {}
        self.buyable: dict[object, set[str]] = {}
        for site in sites:
            if not site.new:
                self._start(site)

    def place(self, pod: Pod, site: Site) -> list[str]:
        """Bind the pod, and return the rules that this breaks."""
        self._start(site)
        repellers = [
            (term.key, placed_pods)
            for (namespace, term), placed_pods in self.repelling.items()
            if self._hits(term, namespace, pod)
        ]
        faults: list[str] = []
        for shape in self._distinct_shapes(pod, site, [key for key, _ in repellers]):
            faults += self._skews(pod, site, shape)
            faults += self._affinity_faults(pod, site, shape)
            for term in pod.spec.anti_affinity:
                if any(
                    self._domain_set(term.key).maybe_with(s, site, shape) for s in self._count(pod, (term,))
                ):
                    faults.append(f"anti-affinity over {term.key}")
            for key, placed_pods in repellers:
                if any(self._domain_set(key).maybe_with(placed, site, shape) for placed in placed_pods):
                    faults.append(f"another pod's anti-affinity over {key}")
        self._arrive(pod, self.placed_pods[site])
        return faults

    @staticmethod
    def _distinct_shapes(pod: Pod, site: Site, repelled_over: list[str]) -> list[Shape]:
        """One shape for each way that the pod's rules can see the site."""
        rules: list[Spread | PodTerm] = [*pod.spec.spreads, *pod.spec.affinity, *pod.spec.anti_affinity]
        read = [rule.key for rule in rules] + repelled_over
        seen = {(*map(shape.labels.get, read), *map(id, shape.daemons)): shape for shape in site.shapes}
        return list(seen.values())

    def _start(self, site: Site) -> None:
        if site in self.started:
            return
        self.started[site] = self.placed_pods[site]
        for daemon in self.problem.daemons:
            if shapes := [shape for shape in site.shapes if daemon in shape.daemons]:
                self._arrive(daemon, PlacedPod(site, shapes))
        for pod in site.bound_pods:
            self._arrive(pod, self.placed_pods[site])

    def _arrive(self, pod: Pod | Daemon, placed: PlacedPod) -> None:
        self.arrivals.append((pod, placed))
        for term in pod.spec.anti_affinity:
            self.repelling[pod.namespace, term].add(placed)

    def _domain_set(self, key: str, spec: PodSpec | None = None, spread: Spread | None = None) -> Domains:
        name = (key, spec, spread)
        if name not in self.domain_sets:
            self.domain_sets[name] = Domains(key, spec, spread)
        return self.domain_sets[name]

    def _hits(self, term: PodTerm, namespace: str, other: Pod | Daemon) -> bool:
        """Whether a term of a pod in `namespace` selects the other pod."""
        if term.selector is None or not term.selector.matches(other.labels):
            return False
        if term.namespace_selector is None:
            return other.namespace in (term.namespaces or (namespace,))
        labels = {"kubernetes.io/metadata.name": other.namespace}
        labels.update(self.problem.namespaces.get(other.namespace, {}))
        return other.namespace in term.namespaces or term.namespace_selector.matches(labels)

    def _counted(self, rule: Spread | Terms, namespace: str, other: Pod | Daemon) -> bool:
        if not isinstance(rule, Spread):
            return all(self._hits(term, namespace, other) for term in rule)
        # The scheduler counts nothing for an empty selector, though it matches every pod.
        selector = rule.selector
        return bool(
            selector
            and selector.requirements
            and other.namespace == namespace
            and selector.matches(other.labels)
        )

    def _count(self, pod: Pod, rule: Spread | Terms) -> Counter[PlacedPod]:
        """The pods so far that a spread counts, or that match all of some terms."""
        pod_counter = self.pod_counters[pod.namespace, rule]
        for other, placed in self.arrivals[pod_counter.read :]:
            identity = (other.namespace, other.labels)
            if identity not in pod_counter.verdicts:
                pod_counter.verdicts[identity] = self._counted(rule, pod.namespace, other)
            if pod_counter.verdicts[identity]:
                terminating = isinstance(other, Pod) and other.deleted is not None
                if not (terminating and isinstance(rule, Spread)):
                    pod_counter.counts[placed] += 1
        pod_counter.read = len(self.arrivals)
        return pod_counter.counts

    def _affinity_faults(self, pod: Pod, site: Site, shape: Shape) -> Iterator[str]:
        terms = pod.spec.affinity
        if not terms:
            return
        matches, domain_sets = self._count(pod, terms), [self._domain_set(term.key) for term in terms]
        first_of_its_kind = self._counted(terms, pod.namespace, pod) and all(
            domain_set.domains(placed) == {None} for placed in matches for domain_set in domain_sets
        )
        for domain_set in domain_sets:
            company = first_of_its_kind or any(
                domain_set.surely_with(placed, site, shape) for placed in matches
            )
            if not company or domain_set.key not in shape.labels:
                yield f"affinity over {domain_set.key}"

    def _skews(self, pod: Pod, site: Site, shape: Shape) -> Iterator[str]:
        for spread in (each for each in pod.spec.spreads if each.hard):
            if spread.key not in shape.labels:
                yield f"the node has no {spread.key} to spread over"
                continue
            domain_set, counts = self._domain_set(spread.key, pod.spec, spread), self._count(pod, spread)
            here = sum(
                count for placed, count in counts.items() if domain_set.maybe_with(placed, site, shape)
            )
            here += spread.selector is not None and spread.selector.matches(pod.labels)
            if here > spread.max_skew and here - self._least(pod, spread, site, shape) > spread.max_skew:
                yield f"skew over {spread.key}"

    def _least(self, pod: Pod, spread: Spread, site: Site, shape: Shape) -> float:
        """The lowest count that another domain can have."""
        if site.new and spread.key == keys.HOSTNAME:
            return 0
        domain_set = self._domain_set(spread.key, pod.spec, spread)
        # A pod on a host need not wait for any machine; one that waits may find that all have come.
        nodes = (self.placed_pods if site.new else self.started).values()
        others = [domain_set.domains(placed) for placed in nodes if placed.site is not site]
        possible = {value for values in others for value in values}
        certain = {value for values in others if len(values) == 1 for value in values}
        if site.new:
            possible |= self._buyable_domains(pod, domain_set)
            certain |= self._buyable_domains(pod, domain_set)
        own = shape.labels[spread.key]
        if len((certain | {own}) - {None}) < spread.min_domains:
            return 0
        sure: Counter[str | None] = Counter()
        for placed, count in self._count(pod, spread).items():
            if placed.site is not site and len(values := domain_set.domains(placed)) == 1:
                sure[next(iter(values))] += count
        return min((sure[value] for value in possible - {None, own}), default=float("inf"))

    def _buyable_domains(self, pod: Pod, domain_set: Domains) -> set[str]:
        """Every value of the key that the pod could be given."""
        name = (domain_set.key, pod.spec, pod.volumes)
        if name not in self.buyable:
            found: set[str] = set()
            for shape in self._for_sale:
                value = shape.labels.get(domain_set.key)
                if (
                    value is not None
                    and value not in found
                    and domain_set.domain(shape)
                    and could_hold(shape, pod)
                ):
                    found.add(value)
            self.buyable[name] = found
        return self.buyable[name]

    @cached_property
    def _for_sale(self) -> list[Shape]:
        return [shape for *_, shape in for_sale(self.problem)]
