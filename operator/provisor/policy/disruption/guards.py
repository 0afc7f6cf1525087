"""What keeps a node whatever removing it would save."""

from collections import defaultdict
from functools import cached_property

from provisor.model.cluster import PodBudget
from provisor.model.disruption import Cause
from provisor.model.labels import Labels, untolerated
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.fleet import Member
from provisor.policy.gangs import protected_nodes
from provisor.policy.marks import DISRUPTED_TAINT

OUTDATED = (Cause.DRIFTED, Cause.EXPIRED)


def is_forced(member: Member, cause: Cause) -> bool:
    """A termination grace period is leave to replace an outdated node over its pods' objections."""
    return cause in OUTDATED and member.provisioner.termination_grace is not None


def turned_off(member: Member, cause: Cause) -> Reason | None:
    policy, owner = member.provisioner.disruption, f"Provisioner {member.provisioner.name}"
    if cause not in OUTDATED and policy.consolidate_after is None:
        return Reason("ConsolidationOff", f"{owner} has consolidateAfter: Never")
    if cause == Cause.UNDERUTILIZED and not policy.consolidate:
        return Reason("ConsolidationOff", f"it runs pods, and {owner} has consolidationPolicy: WhenEmpty")
    return None


class Guards:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._covering: dict[tuple[str, Labels], list[PodBudget]] = {}

    def obstacle(self, member: Member, cause: Cause, *, begun: bool = False) -> Reason | None:
        """Once a move has begun, a PodDisruptionBudget that is used up is waited for."""
        cycle, name, forced = self._cycle, member.name, is_forced(member, cause)
        if member.node.do_not_disrupt:
            return Reason("DoNotDisrupt", "the Node is marked do-not-disrupt")
        if not member.node.ready:
            return Reason("NotReady", "the Node is NotReady")
        if name in cycle.opaque_nodes:
            return Reason("Unreadable", "one of its pods cannot be read; see that pod's events")
        if (gang := self._gangs.get(name)) and not (forced and gang.code == "RunningGang"):
            return gang
        if awaited := self._awaited.get(name):
            return Reason("RoomHeld", f"it keeps room for pod {awaited.key}")
        if any(map(self._is_leaving, member.machine.replaces)):
            return Reason("RoomHeld", "it was bought for a move that is still under way")
        return None if forced else self.objection(cycle.pods_on(name), begun=begun)

    def _is_leaving(self, name: str) -> bool:
        machine = self._cycle.machines.get(name)
        return bool(machine and machine.status.disruption and machine.status.disruption.leaving)

    def objection(self, pods: list[Pod], *, begun: bool = False) -> Reason | None:
        budgeted = bool(self._cycle.snapshot.budgets)
        for pod in pods:
            if pod.deleted is not None:
                continue
            if pod.do_not_disrupt:
                return Reason("DoNotDisrupt", f"pod {pod.key} is marked do-not-disrupt")
            if pod.owner is None:
                return Reason("NoController", f"pod {pod.key} has no controller to create it again")
            if pod.tied_to_node:
                continue
            if pod.problem or pod.spec.unmodelled:
                unknown = pod.problem or f"provisor does not model its {', '.join(pod.spec.unmodelled)}"
                return Reason("Unmodelled", f"pod {pod.key} may fit nowhere else: {unknown}")
            if self._budgets_unknown:
                return Reason("Unreadable", "a PodDisruptionBudget cannot be read, and may cover its pods")
            if budgeted and (reason := self._refusal(pod, begun)):
                return reason
        return None

    def _refusal(self, pod: Pod, begun: bool) -> Reason | None:
        budgets = self.budgets_of(pod)
        if len(budgets) > 1:
            names = " and ".join(each.name for each in budgets)
            message = f"pod {pod.key} is covered by PodDisruptionBudgets {names}, so it cannot be evicted"
            return Reason("PodDisruptionBudget", message)
        if budgets and not untolerated((DISRUPTED_TAINT,), pod.spec.tolerations):
            # Its successors may come back to the node, and would then all end with the instance.
            message = (
                f"pod {pod.key} tolerates the taint {DISRUPTED_TAINT.key}, so a drain could not keep "
                f"PodDisruptionBudget {pod.namespace}/{budgets[0].name}; name keys in its tolerations"
            )
            return Reason("PodDisruptionBudget", message)
        if budgets and budgets[0].allowed <= 0 and not begun:
            message = f"PodDisruptionBudget {pod.namespace}/{budgets[0].name} allows no eviction of {pod.key}"
            return Reason("PodDisruptionBudget", message)
        return None

    def budgets_of(self, pod: Pod) -> list[PodBudget]:
        """The PodDisruptionBudgets that the Eviction API would consult."""
        key = pod.namespace, pod.labels
        if (covering := self._covering.get(key)) is None:
            labels = (None, *pod.labels.items())
            nearby = (each for label in labels for each in self._by_label.get((pod.namespace, label), ()))
            covering = [each for each in nearby if each.selector and each.selector.matches(pod.labels)]
            self._covering[key] = covering
        exempt = pod.phase == "Pending" or (
            len(covering) == 1 and covering[0].evicts_unhealthy and not pod.ready
        )
        return [] if exempt else covering

    @cached_property
    def _by_label(self) -> dict[tuple[str, tuple[str, str] | None], list[PodBudget]]:
        index: dict[tuple[str, tuple[str, str] | None], list[PodBudget]] = defaultdict(list)
        for budget in self._cycle.snapshot.budgets:
            rules = budget.selector.requirements if budget.selector else ()
            needed = next((each for each in rules if each.operator == "In"), None)
            for label in {(needed.key, value) for value in needed.values} if needed else [None]:
                index[budget.namespace, label].append(budget)
        return index

    @cached_property
    def _budgets_unknown(self) -> bool:
        return self._cycle.cannot_read("PodDisruptionBudget")

    @cached_property
    def _gangs(self) -> dict[str, Reason]:
        return protected_nodes(self._cycle)

    @cached_property
    def _awaited(self) -> dict[str, Pod]:
        cycle = self._cycle
        awaited = {pod.nominated: pod for pod in cycle.unbound if pod.nominated}
        awaited |= {host: cycle.pods[uid] for uid, host in cycle.held.items() if uid in cycle.pods}
        going = {each.status.node for each in cycle.machines.values() if each.deleted is not None} - {""}
        # A drain that is slow outlasts the reservation. Removing that room would only have it bought again.
        for machine in cycle.machines.values() if going else ():
            for planned in machine.pods:
                if (pod := cycle.pods.get(planned.uid)) and pod.node in going and pod.deleted is None:
                    awaited[machine.status.node] = pod
        return awaited
