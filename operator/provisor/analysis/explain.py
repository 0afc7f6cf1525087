"""Say why a pod or group waits, or a node stays, by making the decision that the operator would make."""

import re
from collections import defaultdict
from collections.abc import Collection
from difflib import get_close_matches

from msgspec.structs import replace

from provisor import solver
from provisor.model.actions import CreateMachine
from provisor.model.errors import InvalidInput
from provisor.model.groups import GroupPhase, PodGroup
from provisor.model.machines import Machine
from provisor.model.plan import Funnel, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import Value
from provisor.policy.decide import decide
from provisor.policy.disruption.consolidation import SEARCH_SECONDS
from provisor.policy.provisioning.purchase import planned_on
from provisor.policy.state import Cluster, hosts, limits

_AMOUNT = re.compile(r" [0-9]\w*")
_MOST_NAMES = 5
_MOST_SEARCHES = 30
_MOST_HOSTS = 200  # each is judged on its own, which takes a pass over the cluster


class Explanation(Value, frozen=True):
    reason: Reason  # the same as the object's event
    facts: tuple[str, ...] = ()
    funnels: tuple[Funnel, ...] = ()


def explain_pod(snapshot: Snapshot, namespace: str, name: str) -> Explanation:
    pods = {each.key: each for each in snapshot.pods}
    if (pod := pods.get(f"{namespace}/{name}")) is None:
        return absent(snapshot, "Pod", namespace, name, pods)
    if settled := _needs_no_machine(pod):
        return Explanation(settled)
    return about_pod(*dry_run(snapshot), pod)


def about_pod(cluster: Cluster, decision: Decision, pod: Pod) -> Explanation:
    """For one that needs a node."""
    facts = [f"requests {asked_for(pod.spec.requests)}"]
    if unplaced := next((each for each in decision.plan.unplaced if each.pod.uid == pod.uid), None):
        return _refusal(cluster, decision, pod, unplaced.reason, facts)
    if host := decision.held.get(pod.uid):
        machine = cluster.machine_of(host)
        if machine and machine.choices and any(each.uid == pod.uid for each in machine.pods):
            return Explanation(planned_on(machine), (*facts, _state(machine)))
        return Explanation(Reason(Code.NOMINATED, f"room is kept for it on Node {host}"), tuple(facts))
    if placement := next((each for each in decision.plan.placements if each.pod.uid == pod.uid), None):
        return Explanation(_placed(cluster, decision, placement.node), tuple(facts))
    verdicts = (each.reason for each in decision.groups if each.group == f"{pod.namespace}/{pod.group}")
    unasked = Reason(Code.NOT_DEMAND, "it is not among the pods that machines are bought for")
    return Explanation(decision.waiting.get(pod.uid) or next(verdicts, unasked), tuple(facts))


def explain_group(snapshot: Snapshot, namespace: str, name: str) -> Explanation:
    return about_group(*dry_run(snapshot), namespace, name)


def about_group(cluster: Cluster, decision: Decision, namespace: str, name: str) -> Explanation:
    snapshot = cluster.snapshot
    groups = {each.key: each for each in reversed(snapshot.groups)}
    key = f"{namespace}/{name}"
    verdict = next((each for each in decision.groups if each.group == key), None)
    group = groups.get(key)
    if group is None:
        return (
            Explanation(verdict.reason) if verdict else absent(snapshot, "PodGroup", namespace, name, groups)
        )
    members = [each for each in snapshot.pods if (each.namespace, each.group) == (namespace, name)]
    facts = _group_facts(cluster, group, members)
    # What follows admission is decided only by the operator, which leaves its word in the status.
    stored = group.status.reason if group.status.phase != GroupPhase.PENDING or not verdict else None
    reason = stored or (verdict.reason if verdict else Reason(group.status.phase, "it waits for nothing"))
    uids = {each.uid for each in members}
    refused = [each for each in decision.plan.unplaced if each.pod.uid in uids]
    suspects = [
        each.pod for each in sorted(refused, key=lambda each: each.reason.code == Code.GANG_INCOMPLETE)
    ]
    if reason.code == Code.NEVER_FITS:
        suspects += [each for each in members if not _needs_no_machine(each)]
    if not suspects:
        return Explanation(reason, tuple(facts))
    culprit = suspects[0]
    facts.append(f"pod {culprit.name} requests {asked_for(culprit.spec.requests)}")
    return _refusal(cluster, decision, culprit, reason, facts)


def explain_node(snapshot: Snapshot, name: str) -> Explanation:
    """`name` is that of a Node or of a Machine."""
    cluster = Cluster(snapshot)
    machine = cluster.machine_of(name)
    node = cluster.nodes.get(name) or (cluster.node_of(machine) if machine else None)
    facts = [_state(machine)] if machine else []
    if node:
        pods = cluster.pods_on(node.name)
        asked = asked_for(Resources.total(pod.spec.requests for pod in pods))
        facts += [f"allocatable: {node.allocatable.lasting()}", f"pods: {len(pods)}, requesting {asked}"]
    if machine and (node is None or machine.deleted is not None):
        return Explanation(
            machine.status.reason or Reason(machine.status.phase, "it has no Node yet"), tuple(facts)
        )
    if reason := why_stays(snapshot, node.name) if node else None:
        return Explanation(reason, tuple(facts))
    return absent(snapshot, "Node", "", name, {**cluster.nodes, **cluster.machines})


def why_stays(snapshot: Snapshot, node: str) -> Reason | None:
    """Why a node is not removed, or Removable if its move would start now. None if there is no such node."""
    cluster = Cluster(snapshot)
    if node not in cluster.nodes:
        return None
    if (machine := cluster.machine_of(node)) is None:
        return Reason(Code.NOT_OURS, "provisor did not create it, and so never removes it")
    snapshot = replace(snapshot, dry_run=False, window_closed=True)
    # One decision searches only so far, and the next carries on where it stopped.
    for _ in range(_MOST_SEARCHES):
        decision = decide(snapshot)
        reason = decision.stays.get(node, Reason(Code.STARTING, "its Machine has not been launched"))
        if reason.code != Code.SEARCHING:
            break
        snapshot = replace(snapshot, memo=decision.memo, now=snapshot.now + SEARCH_SECONDS)
    if reason.code == Code.DISRUPTING and not (
        machine.status.disruption and machine.status.disruption.leaving
    ):
        return Reason(Code.REMOVABLE, f"nothing keeps it: {reason}")
    return reason


def dry_run(snapshot: Snapshot) -> tuple[Cluster, Decision]:
    snapshot = replace(snapshot, dry_run=True, window_closed=True)
    return Cluster(snapshot), decide(snapshot)


def absent(snapshot: Snapshot, kind: str, namespace: str, name: str, known: Collection[str]) -> Explanation:
    for each in snapshot.unreadable:
        if (each.ref.kind, each.ref.namespace, each.ref.name) == (kind, namespace, name):
            return Explanation(Reason(Code.UNREADABLE, each.message))
    key = f"{namespace}/{name}" if namespace else name
    like = [each for each in known if each.endswith(f"/{name}")] or get_close_matches(key, known, 3)
    fix = f"did you mean {' or '.join(like[:3])}?" if like else "check the name"
    raise InvalidInput(
        obj=f"{kind} {key}", cause="not found", fix=f"{fix} (-n sets the namespace)" if namespace else fix
    )


def _needs_no_machine(pod: Pod) -> Reason | None:
    if pod.finished:
        return Reason(Code.FINISHED, f"its phase is {pod.phase}")
    if pod.deleted is not None:
        return Reason(Code.DELETED, "it is being deleted")
    if pod.node:
        return Reason(Code.BOUND, f"it is bound to Node {pod.node}")
    if pod.tied_to_node:
        return Reason(
            Code.DAEMON_POD,
            "it can run only on the node that it was made for; if that is provisor's, other pods make way",
        )
    return None


def asked_for(requests: Resources) -> Resources:
    return Resources.of({**requests.lasting(), "pods": 0})


def _state(machine: Machine) -> str:
    status = machine.status
    kind = f", {status.launched.instance_type}" if status.launched else ""
    waits = f": {status.reason}" if status.reason else ""
    bought = f"{machine.provisioner}{kind}, {machine.price:g} per hour"
    return f"Machine {machine.name} ({bought}) is {status.phase}{waits}"


def _placed(cluster: Cluster, decision: Decision, host: str) -> Reason:
    if new := next((each for each in decision.plan.machines if each.name == host), None):
        best = new.choices[0]
        place = f"{best.instance_type}, {best.zone}, {best.capacity_type}, {best.price:g} per hour"
        return Reason(Code.PLANNED, f"the next plan buys it a machine from {new.provisioner} ({place})")
    return Reason(
        Code.FITS, f"it fits {'Node' if host in cluster.nodes else 'Machine'} {host}, so nothing is bought"
    )


def _refusal(cluster: Cluster, decision: Decision, pod: Pod, reason: Reason, facts: list[str]) -> Explanation:
    # What the plan buys for other pods uses up limits, as the reason says it does.
    bought = [action.machine for action in decision.proposed if isinstance(action, CreateMachine)]
    pools, room = limits.pools(
        Cluster(replace(cluster.snapshot, machines=(*cluster.snapshot.machines, *bought)))
    )
    problem = replace(decision.problem or hosts.problem(cluster, pods=[pod]), pools=pools, room=room)
    buying = {pool.provisioner.name for pool in problem.pools}
    for name, each in sorted(cluster.provisioners.items()):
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


def _group_facts(cluster: Cluster, group: PodGroup, members: list[Pod]) -> list[str]:
    live = [each for each in members if not each.finished and each.deleted is None]
    bound, gated = sum(bool(each.node) for each in live), sum(bool(each.gates) for each in live)
    facts = [
        f"phase {group.status.phase}, in queue {group.queue}",
        f"pods: {group.min_member} needed, {len(live)} exist, {gated} gated, {bound} bound",
    ]
    if group.min_resources:
        facts.append(f"minResources: {group.min_resources}")
    facts += [f"not honoured: {each}" for each in group.ignored]
    machines = [each for _, each in sorted(cluster.machines.items()) if each.group == group.key]
    facts += map(_state, machines[:_MOST_NAMES])
    if len(machines) > _MOST_NAMES:
        facts.append(f"and {len(machines) - _MOST_NAMES} more Machines")
    return facts
