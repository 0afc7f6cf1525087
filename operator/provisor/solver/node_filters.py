"""Offers and hosts side by side, and the rules between a pod and a node that no other placement changes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from provisor.model.catalog import KNOWN_BINS, Bins
from provisor.model.labels import PREFER_NO_SCHEDULE, NodeTerm, Taint, Toleration, untolerated
from provisor.model.plan import Problem
from provisor.model.pods import Daemon, HostPort, PodSpec, Volume
from provisor.model.resources import is_extended
from provisor.model.values import FrozenMap
from provisor.solver.arrays import classes, representatives, unpacked
from provisor.solver.columns import Column
from provisor.solver.hosts import CORDON, table_of
from provisor.solver.kernels.tables import Ints
from provisor.solver.market import market_of

Filter = tuple[str, int]  # a rule in words, and the shapes that pass it


class Shapes:
    """A set of shapes is an integer whose low bits are the offers and whose high bits are the hosts."""

    def __init__(self, problem: Problem, specs: Sequence[PodSpec]) -> None:
        self.pools = sorted(problem.pools, key=lambda pool: pool.provisioner.name)
        self.market = market_of(self.pools, lambda: _keys_in_use(problem, specs))
        self.host_table = hosts = table_of(problem.hosts)
        self.offers, self.size = self.market.size, self.market.size + self.host_table.size
        self.all, self.all_offers = (1 << self.size) - 1, self.market.index.all
        self.closed, self.cordoned = hosts.closed << self.offers, hosts.cordoned << self.offers
        self.tainted: dict[Taint, int] = defaultdict(int)
        for pool, offers in zip(self.market.pool_terms, self.market.of_pool, strict=True):
            for taint in pool.taints:
                self.tainted[taint] |= offers
        for taint, tainted in hosts.tainted.items():
            self.tainted[taint] |= tainted << self.offers
        self.soft_taints = [taint for taint in self.tainted if taint.effect == PREFER_NO_SCHEDULE]
        self._tolerated: dict[tuple[Toleration, ...], int] = {}
        self._bins: dict[str, dict[Bins, int]] = {}
        self._filters: dict[Hashable, tuple[Filter, ...]] = {}
        self._having: dict[str, int] = {}
        self._ranked: dict[str, tuple[Ints, list[str]]] = {}
        self.daemons = sorted(problem.daemons, key=lambda each: (each.namespace, each.name))
        self.awaiting = self._awaiting()
        coming = unpacked(self.awaiting, self.size)
        self.daemon_set = classes(coming, self.size)  # by shape, an index into `daemon_sets`
        self.daemon_sets: list[list[Daemon]] = [
            [self.daemons[at] for at in np.flatnonzero(coming[:, shape])]
            for shape in representatives(self.daemon_set)
        ]

    def _awaiting(self) -> list[int]:
        """For each daemon, the shapes where it belongs and has no pod yet."""
        running = self.host_table.by_daemons if self.daemons else {}
        return [
            self.selected(daemon.spec)
            & self.tolerated(daemon.spec.tolerations)
            & ~(
                sum(hosts for names, hosts in running.items() if (daemon.namespace, daemon.name) in names)
                << self.offers
            )
            for daemon in self.daemons
        ]

    def selected(self, spec: PodSpec) -> int:
        if not (spec.node_selector or spec.node_terms):
            return self.all
        return self.market.index.selected(spec) | self.host_table.index.selected(spec) << self.offers

    def matching(self, terms: Sequence[NodeTerm]) -> int:
        return self.market.index.matching(terms) | self.host_table.index.matching(terms) << self.offers

    def having(self, key: str) -> int:
        if key not in self._having:
            self._having[key] = (
                self.market.index.having(key) | self.host_table.index.having(key) << self.offers
            )
        return self._having[key]

    def ranked(self, key: str) -> tuple[Ints, list[str]]:
        """Each shape's domain, and the domains' names."""
        if not self.host_table.size:
            return self.market.index.ranked(key)
        if key not in self._ranked:
            offered, names = self.market.index.ranked(key)
            self._ranked[key] = Column.joined(
                [Column(offered + 1, [None, *names]), self.host_table.index.column(key)]
            ).ranked()
        return self._ranked[key]

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> int:
        if tolerations not in self._tolerated:
            shapes = self.all
            for taint, tainted in self.tainted.items():
                if untolerated([taint], tolerations):
                    shapes &= ~tainted
            self._tolerated[tolerations] = shapes
        return self._tolerated[tolerations]

    def bins(self, name: str) -> dict[Bins, int]:
        """The shapes on which a device comes in bins, by the kind of bin."""
        if name not in self._bins:
            found = defaultdict(int, self.market.bins(name))
            for at, summary in enumerate(self.host_table.summaries, self.offers):
                if summary.host.node.allocatable[name]:
                    found[summary.host.bins.get(name, KNOWN_BINS.get(name))] |= 1 << at
            self._bins[name] = {bins: shapes for bins, shapes in found.items() if bins and shapes}
        return self._bins[name]

    @cached_property
    def _ports(self) -> dict[int, dict[tuple[HostPort, str], int]]:
        """By number: the ports that are taken, with who takes them, and where."""
        taken: dict[int, dict[tuple[HostPort, str], int]] = defaultdict(lambda: defaultdict(int))
        for daemon, shapes in zip(self.daemons, self.awaiting, strict=True):
            for port in daemon.spec.host_ports:
                taken[port.port][port, f"DaemonSet {daemon.namespace}/{daemon.name}"] |= shapes
        for at, summary in enumerate(self.host_table.summaries, self.offers):
            for port in summary.ports:
                taken[port.port][port, "another pod"] |= 1 << at
        return taken

    def filters(self, spec: PodSpec, volumes: Sequence[Volume]) -> tuple[Filter, ...]:
        """Each rule that a node must pass for this pod, whatever its size and whatever else is placed."""
        keys = tuple(spread.key for spread in spec.spreads if spread.hard)
        name = spec.node_selector, spec.node_terms, spec.tolerations, spec.host_ports, keys, devices(spec)
        found = self._filters.get(name)
        if found is None:
            found = self._filters[name] = tuple(self._spec_filters(spec))
        return found + tuple(self._volume_filters(volumes)) if volumes else found

    def _volume_filters(self, volumes: Sequence[Volume]) -> Iterator[Filter]:
        for volume in volumes:
            if volume.terms:
                name = volume.id if volume.of_devices else f"volume {volume.id}"
                yield f"the place of {name} ({_in_words(volume.terms)})", self.matching(volume.terms)

    def _spec_filters(self, spec: PodSpec) -> Iterator[Filter]:
        yield "the node is closed to new pods", ~self.closed
        if self.cordoned and untolerated([CORDON], spec.tolerations):
            yield "the node is cordoned", ~self.cordoned
        for taint in sorted(self.tainted, key=str):
            if untolerated([taint], spec.tolerations):
                yield f"the untolerated taint {taint}", ~self.tainted[taint]
        for key, value in sorted(spec.node_selector.items()):
            wanted = PodSpec(node_selector=FrozenMap({key: value}))
            yield f"the node selector {key}={value}", self.selected(wanted)
        if spec.node_terms:
            yield f"the node affinity {_in_words(spec.node_terms)}", self.matching(spec.node_terms)
        for spread in spec.spreads:
            if spread.hard:
                yield f"the spread over {spread.key}, which needs that label", self.having(spread.key)
        for port in spec.host_ports:
            for (other, holder), shapes in self._ports.get(port.port, {}).items():
                if port.clashes(other):
                    yield f"host port {port.port}/{port.protocol}, which {holder} takes", ~shapes
        for name, amount in devices(spec):
            for bins, shapes in self.bins(name).items():
                if not bins.allows(amount):
                    sizes = ", ".join(map(str, bins.requests)) or f"up to {bins.size}"
                    yield (
                        f"{name} {amount}, where a pod can have {sizes} or a multiple of {bins.size}",
                        ~shapes,
                    )


def devices(spec: PodSpec) -> tuple[tuple[str, int], ...]:
    return tuple(each for each in spec.requests.items() if "/" in each[0] and is_extended(each[0]))


def _in_words(terms: Sequence[NodeTerm]) -> str:
    return " or ".join(" and ".join(map(str, term.labels + term.fields)) or "an empty term" for term in terms)


def _keys_in_use(problem: Problem, specs: Sequence[PodSpec]) -> set[str]:
    found = {gang.topology_key for gang in problem.gangs}
    terms = [term for pod in problem.pods for volume in pod.volumes for term in volume.terms]
    for spec in {*specs, *(daemon.spec for daemon in problem.daemons)}:
        found.update(spec.node_selector, (spread.key for spread in spec.spreads))
        near = spec.affinity + spec.anti_affinity + spec.preferred_affinity + spec.preferred_anti_affinity
        found.update(term.key for term in near)
        terms += [*spec.node_terms, *(each.term for each in spec.node_preferences)]
    found.update(term.key for host in problem.hosts for pod in host.pods for term in pod.spec.anti_affinity)
    return found.union(rule.key for term in terms for rule in term.labels)
