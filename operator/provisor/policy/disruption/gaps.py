"""Nothing keeps room on an open node, so count the gaps that a wave's pods may take from each other."""

from collections.abc import Mapping, Sequence
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from provisor.model import keys
from provisor.model.labels import NodeTerm
from provisor.model.plan import Host
from provisor.model.pods import Pod, PodSpec, PodTerm, Spread
from provisor.policy.disruption.spare_room import SpareRoom


class Demands(NamedTuple):
    """What a pod asks of a node."""

    spec: PodSpec
    volumes: tuple[tuple[NodeTerm, ...], ...]
    domain: frozenset[tuple[str, str]]  # of its planned node. In another, its spreads may refuse it.


def sure_of_room(pods: Sequence[Pod], planned: Mapping[str, str], hosts: Sequence[Host]) -> list[Pod]:
    """As many pods as cannot lose their last gap to each other. Those with the fewest gaps go first.

    `planned` has, by uid, the node of each pod that is planned on one of the open `hosts`.
    """
    room = SpareRoom(hosts, {pod.spec for pod in pods})
    labels = {host.node.name: host.node.labels for host in hosts}

    @cache
    def count(demands: Demands) -> float:
        return float(room.slots([demands.spec])[0, [admits(host, demands) for host in room.hosts]].sum())

    gaps = {
        pod.uid: count(demands_of(pod, labels.get(planned[pod.uid], {}))) if pod.uid in planned else inf
        for pod in pods
    }
    ordered = sorted(pods, key=lambda pod: gaps[pod.uid])
    needs, size = room.matrix([pod.spec.requests for pod in ordered]), len(ordered)
    for at, pod in enumerate(ordered):
        if at >= size or pod.uid not in planned:
            break
        asked = needs[at] > 0
        # The most gaps of this size that each pod can spoil, itself included.
        spoiled = np.ceil(needs[:, asked] / needs[at, asked]).max(axis=1, initial=0).cumsum()
        size = min(size, max(at, int(np.searchsorted(spoiled, gaps[pod.uid], side="right"))))
    return ordered[: max(1, size)]


def demands_of(pod: Pod, planned: Mapping[str, str]) -> Demands:
    read = {each.key for each in _parting(pod.spec)} - {keys.HOSTNAME}
    read.update(each.key for each in pod.spec.affinity)
    domain = frozenset((key, planned[key]) for key in read if key in planned)
    return Demands(pod.spec, tuple(each.terms for each in pod.volumes if each.terms), domain)


def _parting(spec: PodSpec) -> list[Spread | PodTerm]:
    """The hard rules that keep pods apart."""
    return [*(each for each in spec.spreads if each.hard), *spec.anti_affinity]


def admits(host: Host, demands: Demands) -> bool:
    labels, name = host.node.labels, host.node.name
    shunned = (each.selector for each in _parting(demands.spec) if each.key == keys.HOSTNAME)
    return (
        demands.domain <= labels.items()
        and demands.spec.selects(labels, name)
        and all(any(term.matches(labels, name) for term in terms) for terms in demands.volumes)
        and not any(each.matches(pod.labels) for each in shunned if each for pod in host.pods)
    )
