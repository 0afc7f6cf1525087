"""Serve a ProvisioningRequest: a gang whose pods are only announced, and whose queueing is Kueue's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import inf

from provisor.model.groups import GroupPhase, GroupStatus, GroupVerdict, PodGroup
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.gangs import uniform
from provisor.policy.gangs.bookings import RequestState
from provisor.policy.gangs.feasibility import may_sell_more
from provisor.policy.gangs.machines import GangMachines
from provisor.policy.gangs.status import RETRY_SECONDS, SOON_SECONDS, record
from provisor.policy.provisioning import steering
from provisor.policy.state import Changes, Cluster, Nominations, hosts

BOOKING_SECONDS = 600.0
_TAINT_SECONDS = 30.0  # for nodes that exist to be reserved, before the request does without


def start_over(
    nominations: Nominations, changes: Changes, machines: GangMachines, request: RequestState
) -> bool:
    """For a request whose rest has no room: let go of nodes that tie it to one zone or model. True if so."""
    group = request.group
    placed = [(pod, host) for pod in request.stand_ins if (host := nominations.hosts.get(pod.uid))]
    rules = uniform.rules(changes.cluster, group, request.to_buy_for(nominations.hosts), placed)
    if group.key in machines.leaving or not any(each.value for each in rules):
        return False
    nominations.release(request.stand_ins)
    machines.give_back(group.key, "it cannot come whole as it had begun")
    changes.solve_now()
    return True


def advance(
    nominations: Nominations,
    changes: Changes,
    machines: GangMachines,
    request: RequestState,
    never_fits: Reason | None,
    no_room: Reason | None,
) -> GroupVerdict:
    """Take a request one step further, given what the solver found in its way."""
    group, now, status = request.group, changes.cluster.now, request.group.status
    if request.is_unmet:
        status = _failure(changes.cluster, group, never_fits) or _progress(
            nominations,
            changes,
            request,
            machines.waits_for(group.key),
            request.no_room or never_fits or no_room,
        )
    if status.phase is GroupPhase.RUNNING and not changes.wait_until(
        (status.changed_at or now) + BOOKING_SECONDS
    ):
        status = GroupStatus(GroupPhase.COMPLETED, Reason(Code.BOOKING_EXPIRED, "its room is no longer kept"))
    if request.opens_at == inf or changes.wait_until(request.opens_at):
        nominations.withhold(request.stand_ins)
    if request.is_unmet:
        machines.keep(group.key)
    elif not request.stand_ins:
        machines.give_back(group.key, str(status.reason or "its request is over"))
    admitted = status.phase is not GroupPhase.FAILED and bool(request.stand_ins or not request.is_unmet)
    return record(changes, group, status, admitted)


def _failure(cluster: Cluster, group: PodGroup, never_fits: Reason | None) -> GroupStatus | None:
    if group.problem:
        return GroupStatus(GroupPhase.FAILED, Reason(Code.INVALID_SPEC, group.problem))
    return GroupStatus(GroupPhase.FAILED, never_fits) if never_fits and not may_sell_more(cluster) else None


def _progress(
    nominations: Nominations,
    changes: Changes,
    request: RequestState,
    starting: Reason,
    obstacle: Reason | None,
) -> GroupStatus:
    cluster, group = changes.cluster, request.group
    nominations.confirm_on_open_nodes(request.stand_ins)
    ready = bool(request.stand_ins) and nominations.are_confirmed(request.stand_ins)
    booked = tuple(_by_node(cluster, nominations, pods, everywhere=ready) for pods in request.pod_sets)
    booked = booked if any(booked) else ()
    if ready:
        since = group.status.planned_at or cluster.now
        if _reserve_open_nodes(nominations, changes, request, since + _TAINT_SECONDS):
            reason = Reason(Code.STARTING, "its nodes are being reserved for it")
            return GroupStatus(
                GroupPhase.INQUEUE, reason, group.status.changed_at, planned_at=since, booked=booked
            )
        reason = Reason(Code.PROVISIONED, "there is room for all its pods, and it is kept for ten minutes")
        nodes = [node for by_node in booked for node in by_node]
        values = FrozenMap({key: uniform.first_value(cluster, key, nodes) for key in group.uniform})
        return GroupStatus(GroupPhase.RUNNING, reason, cluster.now, booked=booked, uniform=values)
    if missing := next((pod_set.template for pod_set in group.pod_sets if pod_set.pod is None), None):
        reason = Reason(
            Code.TEMPLATE_MISSING, f"PodTemplate {missing} does not exist or cannot be read; create it"
        )
    elif all(pod in nominations for pod in request.stand_ins):
        reason = starting
    else:
        stored = group.status.reason
        obstacle = obstacle or (stored if stored and stored.code == Code.NO_ROOM else None)
        changes.solve_by(cluster.now + (RETRY_SECONDS if obstacle else SOON_SECONDS))
        reason = obstacle or Reason(Code.ACCEPTED, "room for its pods is being found")
    wait = cluster.timeouts.gang if group.valid_for is None else group.valid_for
    if cluster.snapshot.dry_run or changes.wait_until(group.created + wait):
        return GroupStatus(GroupPhase.INQUEUE, reason, group.status.changed_at, booked=booked)
    return GroupStatus(
        GroupPhase.FAILED, Reason(Code.START_TIMEOUT, f"it was not met within {wait:.0f} s; last, {reason}")
    )


def _by_node(
    cluster: Cluster, nominations: Nominations, pods: Sequence[Pod], *, everywhere: bool
) -> FrozenMap[int]:
    names = (nominations.hosts.get(pod.uid) for pod in pods)
    return FrozenMap(Counter(host for host in names if host and (everywhere or hosts.is_open(cluster, host))))


def _reserve_open_nodes(
    nominations: Nominations, changes: Changes, request: RequestState, until: float
) -> bool:
    """Reserve our open nodes again, or the scheduler would spread one job over another's. True until done."""
    cluster, planned = changes.cluster, defaultdict(list)
    if request.is_placed_by_kueue or not (request.group.buys and cluster.settings.steering):
        return False
    for pod in request.stand_ins:
        if hosts.is_open(cluster, host := nominations.hosts[pod.uid]) and (
            machine := cluster.machine_of(host)
        ):
            planned[machine.name, host].append(pod)
    if not planned or not changes.wait_until(until):
        return False
    for (name, host), pods in planned.items():
        steering.reserve_again(nominations, changes, name, host, pods)
    return True
