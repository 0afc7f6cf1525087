"""Say why a pod or group waits, or a node stays, by making the decision that the operator would make."""

import re
from collections import defaultdict
from collections.abc import Collection
from difflib import get_close_matches

from msgspec.structs import replace

from provisor import solver
from provisor.model.errors import InvalidInput
from provisor.model.groups import GroupPhase, PodGroup
from provisor.model.machines import Machine
from provisor.model.plan import Funnel, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import Value
from provisor.policy import capacity, supply
from provisor.policy.cycle import Cycle
from provisor.policy.decide import decide
from provisor.policy.disruption import why_stays
from provisor.policy.purchase import buy, planned_on

_AMOUNT = re.compile(r" [0-9]\w*")
_MOST_NAMES = 5
_MOST_HOSTS = 200  # each is judged on its own, which takes a pass over the cluster


class Explanation(Value, frozen=True):
    reason: Reason  # the same as the object's event
    facts: tuple[str, ...] = ()
    funnels: tuple[Funnel, ...] = ()


def explain_pod(snapshot: Snapshot, namespace: str, name: str) -> Explanation:
    pods = {each.key: each for each in snapshot.pods}
    if (pod := pods.get(f"{namespace}/{name}")) is None:
        return _absent(snapshot, "Pod", namespace, name, pods)
    if settled := _needs_no_machine(pod):
        return Explanation(settled)
    cycle, decision = _decide(snapshot)
    facts = [f"requests {_asked(pod.spec.requests)}"]
    if unplaced := next((each for each in decision.plan.unplaced if each.pod.uid == pod.uid), None):
        return _refusal(cycle, decision, pod, unplaced.reason, facts)
    if host := decision.held.get(pod.uid):
        machine = cycle.machine_of(host)
        if machine and machine.choices and any(each.uid == pod.uid for each in machine.pods):
            return Explanation(planned_on(machine), (*facts, _state(machine)))
        return Explanation(Reason("Nominated", f"room is kept for it on Node {host}"), tuple(facts))
    if placement := next((each for each in decision.plan.placements if each.pod.uid == pod.uid), None):
        return Explanation(_placed(cycle, decision, placement.node), tuple(facts))
    verdicts = (each.reason for each in decision.groups if each.group == f"{namespace}/{pod.group}")
    unasked = Reason("NotDemand", "it is not among the pods that machines are bought for")
    return Explanation(decision.waiting.get(pod.uid) or next(verdicts, unasked), tuple(facts))


def explain_group(snapshot: Snapshot, namespace: str, name: str) -> Explanation:
    groups = {each.key: each for each in reversed(snapshot.groups)}
    key = f"{namespace}/{name}"
    cycle, decision = _decide(snapshot)
    verdict = next((each for each in decision.groups if each.group == key), None)
    group = groups.get(key)
    if group is None:
        return (
            Explanation(verdict.reason) if verdict else _absent(snapshot, "PodGroup", namespace, name, groups)
        )
    members = [each for each in snapshot.pods if (each.namespace, each.group) == (namespace, name)]
    facts = _group_facts(cycle, group, members)
    # What follows admission is decided only by the operator, which leaves its word in the status.
    stored = group.status.reason if group.status.phase != GroupPhase.PENDING or not verdict else None
    reason = stored or (verdict.reason if verdict else Reason(group.status.phase, "it waits for nothing"))
    uids = {each.uid for each in members}
    refused = [each for each in decision.plan.unplaced if each.pod.uid in uids]
    suspects = [each.pod for each in sorted(refused, key=lambda each: each.reason.code == "GangIncomplete")]
    if reason.code == "NeverFits":
        suspects += [each for each in members if not _needs_no_machine(each)]
    if not suspects:
        return Explanation(reason, tuple(facts))
    culprit = suspects[0]
    facts.append(f"pod {culprit.name} requests {_asked(culprit.spec.requests)}")
    return _refusal(cycle, decision, culprit, reason, facts)


def explain_node(snapshot: Snapshot, name: str) -> Explanation:
    """`name` is that of a Node or of a Machine."""
    cycle = Cycle(snapshot)
    machine = cycle.machine_of(name)
    node = cycle.nodes.get(name) or (cycle.node_of(machine) if machine else None)
    facts = [_state(machine)] if machine else []
    if node:
        pods = cycle.pods_on(node.name)
        asked = _asked(Resources.total(pod.spec.requests for pod in pods))
        facts += [f"allocatable: {node.allocatable}", f"pods: {len(pods)}, requesting {asked}"]
    if machine and (node is None or machine.deleted is not None):
        return Explanation(
            machine.status.reason or Reason(machine.status.phase, "it has no Node yet"), tuple(facts)
        )
    if reason := why_stays(snapshot, node.name) if node else None:
        return Explanation(reason, tuple(facts))
    return _absent(snapshot, "Node", "", name, {**cycle.nodes, **cycle.machines})


def _decide(snapshot: Snapshot) -> tuple[Cycle, Decision]:
    snapshot = replace(snapshot, dry_run=True, window_closed=True)
    return Cycle(snapshot), decide(snapshot)


def _absent(snapshot: Snapshot, kind: str, namespace: str, name: str, known: Collection[str]) -> Explanation:
    for each in snapshot.unreadable:
        if (each.ref.kind, each.ref.namespace, each.ref.name) == (kind, namespace, name):
            return Explanation(Reason("Unreadable", each.message))
    key = f"{namespace}/{name}" if namespace else name
    like = [each for each in known if each.endswith(f"/{name}")] or get_close_matches(key, known, 3)
    fix = f"did you mean {' or '.join(like[:3])}?" if like else "check the name"
    raise InvalidInput(
        obj=f"{kind} {key}", cause="not found", fix=f"{fix} (-n sets the namespace)" if namespace else fix
    )


def _needs_no_machine(pod: Pod) -> Reason | None:
    if pod.finished:
        return Reason("Finished", f"its phase is {pod.phase}")
    if pod.deleted is not None:
        return Reason("Deleted", "it is being deleted")
    if pod.node:
        return Reason("Bound", f"it is bound to Node {pod.node}")
    if pod.tied_to_node:
        return Reason(
            "DaemonPod", "it can run only on the node that it was made for, so no machine is bought"
        )
    return None


def _asked(requests: Resources) -> Resources:
    return Resources.of({**requests, "pods": 0})


def _state(machine: Machine) -> str:
    status = machine.status
    kind = f", {status.launched.instance_type}" if status.launched else ""
    waits = f": {status.reason}" if status.reason else ""
    bought = f"{machine.provisioner}{kind}, {machine.price:g} per hour"
    return f"Machine {machine.name} ({bought}) is {status.phase}{waits}"


def _placed(cycle: Cycle, decision: Decision, host: str) -> Reason:
    if new := next((each for each in decision.plan.machines if each.name == host), None):
        best = new.choices[0]
        place = f"{best.instance_type}, {best.zone}, {best.capacity_type}, {best.price:g} per hour"
        return Reason("Planned", f"the next plan buys it a machine from {new.provisioner} ({place})")
    return Reason(
        "Fits", f"it fits {'Node' if host in cycle.nodes else 'Machine'} {host}, so nothing is bought"
    )


def _refusal(cycle: Cycle, decision: Decision, pod: Pod, reason: Reason, facts: list[str]) -> Explanation:
    # What the plan buys for other pods uses up limits, as the reason says it does.
    buy(cycle, decision.plan)
    problem = replace(
        decision.problem or capacity.problem(cycle, [pod]),
        pools=supply.pools(cycle),
        room=supply.cluster_room(cycle),
    )
    buying = {pool.provisioner.name for pool in problem.pools}
    for name, each in sorted(cycle.provisioners.items()):
        if name not in buying:
            why = each.problem or ("it is being deleted" if each.deleted else "its catalog has not been read")
            facts.append(f"Provisioner {name} buys nothing: {why}")
    return Explanation(reason, (*facts, *_host_facts(problem, pod)), solver.funnel(problem, pod))


def _host_facts(problem: Problem, pod: Pod) -> list[str]:
    """One line for each rule that keeps the pod off existing nodes."""
    refusals: dict[str, list[Reason]] = defaultdict(list)
    for host in problem.hosts[:_MOST_HOSTS]:
        if reason := solver.pod_fits(problem, pod, host.node.name):
            rule = reason.message.removeprefix(host.node.name)
            refusals[_AMOUNT.sub("", rule)].append(reason)
    facts = []
    for reason, *others in sorted(refusals.values(), key=len, reverse=True):
        facts.append(f"{reason} (and {len(others)} more like it)" if others else reason.message)
    if len(problem.hosts) > _MOST_HOSTS:
        facts.append(f"{len(problem.hosts) - _MOST_HOSTS} more nodes are not listed")
    return facts


def _group_facts(cycle: Cycle, group: PodGroup, members: list[Pod]) -> list[str]:
    live = [each for each in members if not each.finished and each.deleted is None]
    bound, gated = sum(bool(each.node) for each in live), sum(bool(each.gates) for each in live)
    facts = [
        f"phase {group.status.phase}, in queue {group.queue}",
        f"pods: {group.min_member} needed, {len(live)} exist, {gated} gated, {bound} bound",
    ]
    if group.min_resources:
        facts.append(f"minResources: {group.min_resources}")
    facts += [f"not honoured: {each}" for each in group.ignored]
    machines = [each for _, each in sorted(cycle.machines.items()) if each.group == group.key]
    facts += map(_state, machines[:_MOST_NAMES])
    if len(machines) > _MOST_NAMES:
        facts.append(f"and {len(machines) - _MOST_NAMES} more Machines")
    return facts
