"""Find the planned pods that must wait for earlier ones.

A spread or an affinity reads a count that other pods change, so the scheduler may refuse in one order
what it accepts in another. Replicas that all both read and change a count need no order: whichever are
refused at first are accepted once the others are bound.

The scheduler also gives a pod the first devices that fit, which a choosier pod may have needed.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import Selector, SelectorIndex
from provisor.model.pods import Pod

Count = tuple[str, Selector]  # topology key, pods counted
_READS, _CHANGES = 1, 2


def has_topology_rules(pod: Pod) -> bool:
    return bool(pod.spec.affinity or pod.spec.anti_affinity) or any(each.hard for each in pod.spec.spreads)


def _counts_read(pod: Pod) -> Iterator[Count]:
    yield from ((each.key, each.selector) for each in pod.spec.spreads if each.hard and each.selector)
    yield from ((each.key, each.selector) for each in pod.spec.affinity if each.selector)


def out_of_turn(queue: Sequence[tuple[Pod, str]]) -> set[str]:
    """The uids of those that must wait, given the unbound pods and their hosts in the plan's order."""
    unlike, counts = {pod.spec: pod for pod, _ in queue}.values(), SelectorIndex[Count]()
    affinities = {(term.key, term.selector) for pod in unlike for term in pod.spec.affinity}
    for count in {count for pod in unlike for count in _counts_read(pod)}:
        counts.add(count[1], count)
    earlier: dict[tuple[Count, str], set[int]] = defaultdict(set)
    waiting = set()
    for pod, host in queue:
        roles = dict.fromkeys(_counts_read(pod), _READS)
        for count in counts.matching(pod.labels):
            roles[count] = roles.get(count, 0) | _CHANGES
        for count, role in roles.items():
            # Being the first of its kind is judged over all nodes, so only a spread is local to a host.
            local = count[0] == keys.HOSTNAME and count not in affinities
            before = earlier[count, host if local else ""]
            before.add(role)
            if len(before) > 1:
                waiting.add(pod.uid)
    return waiting


def takes_turns(pod: Pod, node: Node | None) -> bool:
    """Whether the order of pods decides which of a node's devices this one gets."""
    return bool(node and node.devices and pod.counted and pod.counted.claims in node.devices.turns)


def after_choosier(pods: Sequence[Pod], node: Node | None) -> set[str]:
    """The uids of those that must wait for another's devices, given the pods that are to go to one node."""
    if not (node and node.devices and (by_claims := node.devices.turns)):
        return set()
    turns = {pod.uid: by_claims[pod.counted.claims] for pod in pods if pod.counted and takes_turns(pod, node)}
    first = min(turns.values(), default=0)
    return {uid for uid, turn in turns.items() if turn > first}


def choosiest(pods: list[Pod]) -> list[Pod]:
    """Without the pods whose claims differ from the choosiest. In one wave they could take its devices."""
    asked = {
        pod.uid: (pod.counted.choice, pod.counted.claims)
        for pod in pods
        if pod.counted and pod.counted.claims
    }
    first = min(asked.values(), default=None)
    return [pod for pod in pods if asked.get(pod.uid, first) == first]
