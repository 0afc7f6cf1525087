"""Say why each pod that has no place has none."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import accumulate
from operator import and_

import numpy as np

from provisor.model.plan import Unplaced
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import CLAIM, UNJUDGED, show
from provisor.solver.arrays import to_bits, unpacked
from provisor.solver.encode import Encoding
from provisor.solver.groups import below_cutoff
from provisor.solver.kernels.tables import NEVER, NONE, PLENTY, Ints, State
from provisor.solver.node_filters import Filter

_POOLS_NAMED = 4
_UNCERTAIN = (
    "a spread or an affinity needs its machine's domain to be certain, and the Provisioner's minValues "
    "needs offerings from several domains"
)


def size_filters(encoding: Encoding, group: int) -> Iterator[Filter]:
    """For each thing that the pod asks for, the shapes with enough of it beside their daemons."""
    sizing = encoding.sizing
    for column, amount in enumerate(encoding.groups.need[group].tolist()):
        if amount:
            title = sizing.titles[column]
            words = (
                f"its {title.partition(' [')[0]}"
                if title.startswith(CLAIM)
                else f"its request for {title} {show(title, amount)}"
            )
            yield words, to_bits(sizing.free[:, column] >= amount)


def unjudged(pod: Pod) -> Reason | None:
    if pod.problem:
        return Reason(Code.BLOCKED, pod.problem)
    if pod.spec.unmodelled:
        names = ", ".join(pod.spec.unmodelled)
        return Reason(Code.UNMODELLED, f"provisor cannot judge {names}, so it buys nothing for this pod")
    return None


def _no_devices(pod: Pod, title: str, *, declared: bool) -> str:
    if title.startswith(UNJUDGED):
        return f"provisor cannot judge {title.removeprefix(UNJUDGED)}, so it buys nothing for this pod"
    sources = f", from {' and '.join(map(str, pod.device_claims))}" if pod.device_claims else ""
    fix = "" if declared else "; no type has slices, so declare them in the Catalog or in spec.devices"
    return f"no offering has devices that meet its {title.partition(' [')[0]}{sources}{fix}"


class Reasons:
    def __init__(self, encoding: Encoding, state: State) -> None:
        self._encoding, self._state = encoding, state
        self._pools: dict[Hashable, list[tuple[str, int, Ints]]] = {}
        self._limits = list(encoding.limit_table.filters(state.room, encoding.tables.usage))
        self._applying = list(encoding.limit_table.filters(state.room, encoding.tables.usage + PLENTY))

    def unplaced(self) -> Iterator[Unplaced]:
        groups, left = self._encoding.groups, self._state.left
        found: list[tuple[Pod, int, Reason | None]] = []
        causes: dict[int, tuple[Pod, Reason]] = {}
        for group in np.flatnonzero(left).tolist():
            end, gang = groups.start[group] + groups.count[group], groups.gang[group]
            known: dict[Hashable, Reason | None] = {}
            for pod in groups.pods[end - left[group] : end]:
                looks = pod.spec, pod.volumes, pod.problem, *map(str, pod.device_claims)
                if looks not in known:
                    known[looks] = self._reason(pod, group)
                    cause = causes.get(gang)
                    if (reason := known[looks]) and (cause is None or cause[1].code == Code.TOPOLOGY):
                        causes[gang] = pod, reason
                found.append((pod, gang, known[looks]))
        for pod, gang, reason in sorted(found, key=lambda each: each[0].key):
            yield Unplaced(pod, self._in_context(gang, reason, causes.get(gang)))

    def _in_context(self, index: int, own: Reason | None, cause: tuple[Pod, Reason] | None) -> Reason:
        if index == NONE:
            return own or Reason(Code.NO_FIT, "no node has room for it, and no machine can be added for it")
        gang = self._encoding.problem.gangs[index]
        whole = f"gang {gang.name} cannot be placed whole"
        if gang.topology_key and gang.topology_required:
            value = gang.topology_value
            whole += f" within {gang.topology_key}={value}" if value else f" within one {gang.topology_key}"
        if own:
            return Reason(own.code, f"{whole}: {own}")
        return Reason(Code.GANG_INCOMPLETE, f"{whole}: for {cause[0].key}, {cause[1]}" if cause else whole)

    def _reason(self, pod: Pod, group: int) -> Reason | None:
        """None when nothing stands against this pod itself."""
        encoding, state = self._encoding, self._state
        if reason := unjudged(pod):
            return reason
        blocked = self._rule(state.blocked[group])
        hosts = f"{blocked} rules out the nodes that have room" if blocked else "no node can take it"
        if below_cutoff(encoding.problem, pod):
            cutoff = encoding.problem.priority_cutoff
            below = f"its priority {pod.spec.priority} is below the cut-off {cutoff}"
            return Reason(Code.BELOW_CUTOFF, f"{hosts}, and {below}, so nothing is bought for it")
        if not encoding.shapes.pools:
            return Reason(Code.NO_FIT, f"{hosts}, and no Provisioner is ready to buy one")
        capped = int(state.capped[group])
        limited = NONE if capped == NONE else encoding.tables.pool[capped]
        verdicts = [
            (Code.LIMIT_REACHED, self._shortage(capped))
            if pool == limited
            else self._verdict(pod, group, *each)
            for pool, each in enumerate(self._candidates(pod))
        ]
        codes = {code for code, _ in verdicts}
        if "" in codes and capped == NONE:
            if blocked:
                return Reason(Code.TOPOLOGY, f"{blocked} rules out every node that it could have")
            alone = encoding.groups.gang[group] == NONE
            return Reason(Code.NO_FIT, _UNCERTAIN) if alone and encoding.pruned.needs_peers else None
        # The Provisioners that came nearest go first, since only a few are named.
        pools = zip(encoding.shapes.market.pool_terms, verdicts, self._rules_passed(pod), strict=True)
        named = [
            (code != Code.LIMIT_REACHED, -passed, f"Provisioner {terms.name}: {text}")
            for terms, (code, text), passed in pools
            if code
        ]
        parts = [text for *_, text in sorted(named)[:_POOLS_NAMED]]
        if len(named) > _POOLS_NAMED:
            parts.append(f"and {len(named) - _POOLS_NAMED} more")
        return Reason(Code.LIMIT_REACHED if Code.LIMIT_REACHED in codes else Code.NO_FIT, "; ".join(parts))

    @cached_property
    def _has_slices(self) -> bool:
        return any(kind.slices for pool in self._encoding.shapes.pools for kind in pool.types)

    def _shortage(self, offer: int) -> str:
        t = self._encoding.tables
        for rule, passing in self._limits:
            if not passing >> offer & 1:
                return f"{rule} leaves no room for its machine"
        if t.stock[offer] != NONE:
            return "the cloud has too few left of the offerings that hold it"
        # A gang gave back what it had taken, so no one machine is over a limit.
        rules = [rule for rule, passing in self._applying if not passing >> offer & 1]
        return f"{' or '.join(rules)} leaves no room for all that is needed"

    def _rule(self, index: int) -> str:
        if index == NEVER:
            return "the spread of other planned pods, which a node in a further domain would upset,"
        return "" if index == NONE else self._encoding.groups.topology.describe(self._encoding.rules[index])

    def _candidates(self, pod: Pod) -> list[tuple[str, int, Ints]]:
        """By pool: the rule that left it no offer, the offers left, and the most that any has of each."""
        shapes, sizing = self._encoding.shapes, self._encoding.sizing
        filters = shapes.filters(pod.spec, pod.volumes)
        if filters not in self._pools:
            found = self._pools[filters] = []
            for offers in shapes.market.of_pool:
                verdict = "" if offers else "its requirements leave no offering that is in stock"
                for rule, passing in filters:
                    if offers and not (offers := offers & passing):
                        verdict = f"no offering passes {rule}"
                found.append(
                    (verdict, offers, sizing.free[unpacked([offers], shapes.size)[0]].max(axis=0, initial=0))
                )
        return self._pools[filters]

    def _rules_passed(self, pod: Pod) -> list[int]:
        """By pool: how far its offerings get through the pod's rules, of which selectors come first."""
        shapes = self._encoding.shapes
        rules = [passing for _, passing in shapes.filters(pod.spec, pod.volumes)]
        return [
            sum(map(bool, accumulate(rules, and_, initial=offers))) or len(rules)  # none may be in stock
            for offers in shapes.market.of_pool
        ]

    def _largest_daemon(self, offers: int, name: str, amount: int) -> str:
        """Name the DaemonSet that takes the most, if some offering would hold the pod without its daemons."""
        shapes = self._encoding.shapes
        roomy = offers & to_bits(shapes.market.amount("allocatable", name) >= amount)
        daemons = [
            daemon for daemon, where in zip(shapes.daemons, shapes.awaiting, strict=True) if where & roomy
        ]
        daemon = max(daemons, key=lambda each: each.spec.requests[name], default=None)
        if daemon is None or not (taken := daemon.spec.requests[name]):
            return ""
        return f", since DaemonSet {daemon.namespace}/{daemon.name} asks for {show(name, taken)}"

    def _verdict(self, pod: Pod, group: int, refusal: str, offers: int, largest: Ints) -> tuple[str, str]:
        """Why one pool cannot buy for the pod, as a code and a text; both empty if it could."""
        encoding, t = self._encoding, self._encoding.tables
        if refusal:
            return Code.NO_FIT, refusal
        for title, amount, most in zip(
            encoding.sizing.titles, t.need[group].tolist(), largest.tolist(), strict=True
        ):
            if amount > most and title.startswith(CLAIM):
                return Code.NO_FIT, _no_devices(pod, title, declared=self._has_slices)
            if amount > most:
                has = f"the most that an offering has beside its daemons is {show(title, most)}"
                has += self._largest_daemon(offers, title, amount)
                return Code.NO_FIT, f"the pod needs {title} {show(title, amount)}, and {has}"
        for rule, passing in size_filters(encoding, group):
            if not (offers := offers & passing):
                return (
                    Code.NO_FIT,
                    f"no offering holds {rule} together with the others",
                )
        if encoding.pruned.needs_peers and offers & encoding.limit_table.within:
            kept = to_bits((t.free[: t.offers] >= t.need[group]).all(axis=1) & (t.bucket != NONE))
            if not kept & encoding.pruned.allowed(offers):
                return Code.NO_FIT, "too few of the offerings that hold the pod differ as its minValues asks"
        for rule, passing in self._limits:
            if not (offers := offers & passing):
                return Code.LIMIT_REACHED, f"{rule} leaves no room for a machine that holds the pod"
        return "", ""
