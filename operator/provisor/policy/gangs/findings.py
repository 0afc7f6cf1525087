"""What a plan teaches about the gangs that it was asked to place."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import field
from msgspec.structs import replace

from provisor import solver
from provisor.model.groups import GroupPhase
from provisor.model.plan import Gang, Plan
from provisor.model.pods import PodSpec
from provisor.model.reasons import Code, Reason
from provisor.model.values import EMPTY, FrozenMap, Value
from provisor.policy.admission.node_quotas import NodeQuotas
from provisor.policy.gangs import uniform
from provisor.policy.gangs.feasibility import Feasibility, cause_among
from provisor.policy.gangs.gather import Groups
from provisor.policy.state import Cluster, hosts, offerings

_MOST_RECHECKS = 4


class Findings(Value, frozen=True):
    """By group key. Within a decision they only grow, so admitting and solving again comes to an end."""

    no_room: FrozenMap[Reason] = EMPTY
    never_fits: FrozenMap[Reason] = EMPTY
    cut_to_minimum: frozenset[str] = frozenset()
    vacating: FrozenMap[float] = EMPTY  # until when it waits for pods to end
    over_quota: FrozenMap[Reason] = EMPTY  # by uid: pods placed singly, beyond a cap on a model or on cost
    # Why the solver has left out pods that are in no group. Their like then use up no quota.
    unplaced: Mapping[PodSpec, Reason] = field(default_factory=dict)


def vacating(cluster: Cluster, groups: Groups, known: FrozenMap[float], plan: Plan) -> FrozenMap[float]:
    """The gangs that restart, and would be bought twice while their old pods end."""
    new, buyers, found = {machine.name for machine in plan.machines}, defaultdict(list), dict(known)
    for pod in (placed.pod for placed in plan.placements if placed.pod.group and placed.node in new):
        buyers[f"{pod.namespace}/{pod.group}"].append(pod)
    for key in sorted((buyers.keys() & groups.states.keys()) - known.keys()):
        deletions = [
            pod.deleted - pod.grace_period
            for pod in groups.states[key].ending
            if pod.deleted is not None and hosts.usable_node(cluster, pod.node)
        ]
        if 2 * len(deletions) >= len(buyers[key]):  # With fewer, the gang is growing and not restarting.
            # The age of the new pods counts too, or pods that end one after another would starve them.
            end = min([max(deletions), *(pod.created for pod in buyers[key])]) + cluster.timeouts.nomination
            if cluster.now < end:
                found[key] = end
    return FrozenMap(found)


def awaiting_ends(
    cluster: Cluster, nominated: Mapping[str, str], groups: Groups, known: FrozenMap[float], plan: Plan
) -> FrozenMap[float]:
    """The requests that cost less once the jobs that are ending have gone, as after Kueue has preempted."""
    new, found = {machine.name for machine in plan.machines}, dict(known)
    bought = {placed.pod.uid for placed in plan.placements if placed.node in new}
    for key, request in groups.requests.items():
        until, pods = request.group.created + cluster.timeouts.nomination, request.to_buy_for(nominated)
        if cluster.now >= until or key in known or not any(pod.uid in bought for pod in pods):
            continue
        ending = {
            pod.uid
            for pod in cluster.snapshot.pods
            if pod.deleted is not None and pod.node and not pod.finished
            if pod.runs_to_completion or pod.group or pod.provisioning_request
        }
        if not ending:
            break
        rules = tuple(uniform.rules(cluster, request.group, pods))
        now = replace(hosts.problem(cluster, nominated, pods, (request.gang(pods),)), uniform=rules)
        freed = (replace(host, pods=tuple(p for p in host.pods if p.uid not in ending)) for host in now.hosts)
        later = solver.solve(replace(now, hosts=tuple(freed)))
        if not later.unplaced and len(later.machines) < len(solver.solve(now).machines):
            found[key] = until
    return FrozenMap(found)


def left_out(groups: Groups, gangs: Sequence[Gang], plan: Plan) -> list[Gang]:
    """The gangs that a plan has no room for. One that runs keeps its place, and is not among them."""
    unplaced = {each.pod.uid for each in plan.unplaced}
    running = {key for key, state in groups.states.items() if state.phase is GroupPhase.RUNNING}
    return [gang for gang in gangs if gang.pods[0] in unplaced and gang.name not in running]


def learn(
    cluster: Cluster,
    groups: Groups,
    feasibility: Feasibility,
    quotas: NodeQuotas,
    before: Findings,
    gangs: Sequence[Gang],
    plan: Plan,
) -> Findings:
    """Add why each of these gangs was left out of a plan."""
    no_room, never_fits, cut = dict(before.no_room), dict(before.never_fits), set(before.cut_to_minimum)
    unplaced = {each.pod.uid: each for each in plan.unplaced}
    _, outage = max(
        ((each.until, each.reason) for each in offerings.current_outages(cluster)), default=(0, "")
    )
    hidden = outage and f"; some offerings are hidden for a while, after {outage}"
    for gang in gangs:
        key, state = gang.name, groups.states.get(gang.name)
        pods = state.min_pods if state else groups.requests[key].stand_ins
        if not {pod.uid for pod in pods}.issuperset(gang.pods):
            cut.add(key)
            continue
        cause = cause_among([unplaced[uid] for uid in gang.pods if uid in unplaced], key)
        no_room[key] = Reason(Code.NO_ROOM, f"for now {cause}{hidden}")
        if state and (capped := quotas.why_barred(pods)):
            no_room[key] = Reason(Code.QUEUE_FULL, f"{capped}, and otherwise {cause}{hidden}")
        # The check is a solve, so a gang that is known to be only waiting has it again only near the front.
        waited = state and state.was(Code.NO_ROOM, Code.YIELDING)
        if (not waited or len(no_room) <= _MOST_RECHECKS) and (
            reason := feasibility.never_fits(groups.known[key], pods)
        ):
            never_fits[key] = reason
    return replace(
        before, no_room=FrozenMap(no_room), never_fits=FrozenMap(never_fits), cut_to_minimum=frozenset(cut)
    )


def beyond_quota(
    groups: Groups, before: Findings, gangs: Sequence[Gang], over: dict[str, Reason]
) -> Findings:
    """Add the pods that a plan places beyond a cap on a model or on cost."""
    no_room, cut = dict(before.no_room), set(before.cut_to_minimum)
    for gang in gangs:
        if (reason := over.get(gang.pods[0])) and (pods := groups.states[gang.name].min_pods):
            over = {uid: why for uid, why in over.items() if uid not in gang.pods}
            if {pod.uid for pod in pods}.issuperset(gang.pods):
                no_room[gang.name] = reason
            else:
                cut.add(gang.name)
    singly = FrozenMap({**before.over_quota, **over})
    return replace(before, no_room=FrozenMap(no_room), cut_to_minimum=frozenset(cut), over_quota=singly)
