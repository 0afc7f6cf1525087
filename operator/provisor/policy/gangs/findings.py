"""What a plan teaches about the gangs that it was asked to place."""

from collections import defaultdict
from collections.abc import Sequence

from provisor.model.groups import GroupPhase
from provisor.model.plan import Gang, Plan
from provisor.model.reasons import Code, Reason
from provisor.model.values import EMPTY, FrozenMap, Value
from provisor.policy.gangs.feasibility import Feasibility, cause_among
from provisor.policy.gangs.gather import Groups
from provisor.policy.state import Cluster, hosts, offerings

_MOST_RECHECKS = 4


class Findings(Value, frozen=True):
    """By group key. Within a decision they only grow, so admitting and solving again comes to an end."""

    no_room: FrozenMap[Reason] = EMPTY
    never_fits: FrozenMap[Reason] = EMPTY
    cut_to_minimum: frozenset[str] = frozenset()
    vacating: FrozenMap[float] = EMPTY  # until when it waits for its own pods to end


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


def left_out(groups: Groups, gangs: Sequence[Gang], plan: Plan) -> list[Gang]:
    """The gangs that a plan has no room for. One that runs keeps its place, and is not among them."""
    unplaced = {each.pod.uid for each in plan.unplaced}
    running = {key for key, state in groups.states.items() if state.phase is GroupPhase.RUNNING}
    return [gang for gang in gangs if gang.pods[0] in unplaced and gang.name not in running]


def learn(
    cluster: Cluster,
    groups: Groups,
    feasibility: Feasibility,
    before: Findings,
    gangs: Sequence[Gang],
    plan: Plan,
) -> Findings:
    """Add why each of these gangs was left out of a plan."""
    no_room, never_fits, cut = dict(before.no_room), dict(before.never_fits), set(before.cut_to_minimum)
    unplaced = {each.pod.uid: each for each in plan.unplaced}
    outage = min((outage.reason for outage in offerings.current_outages(cluster)), default="")
    hidden = outage and f"; some offerings are hidden for a while, after {outage}"
    for gang in gangs:
        key, state = gang.name, groups.states.get(gang.name)
        pods = state.min_pods if state else groups.requests[key].stand_ins
        if not {pod.uid for pod in pods}.issuperset(gang.pods):
            cut.add(key)
            continue
        cause = cause_among([unplaced[uid] for uid in gang.pods if uid in unplaced], key)
        no_room[key] = Reason(Code.NO_ROOM, f"for now {cause}{hidden}")
        # The check is a solve, so a gang that is known to be only waiting has it again only near the front.
        waited = state and state.was(Code.NO_ROOM, Code.YIELDING)
        if (not waited or len(no_room) <= _MOST_RECHECKS) and (
            reason := feasibility.never_fits(groups.known[key], pods)
        ):
            never_fits[key] = reason
    return Findings(FrozenMap(no_room), FrozenMap(never_fits), frozenset(cut), before.vacating)
