"""Add headroom and minimums to a plan, unless pods need what those would take of a limit."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisor import solver
from provisor.model.disruption import Step
from provisor.model.machines import Machine, Phase
from provisor.model.memo import Yielding
from provisor.model.outcomes import Tried
from provisor.model.plan import Plan, Problem, Spare
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.resources import NOTHING, UNLIMITED
from provisor.model.values import FrozenMap
from provisor.policy.machines import setbacks
from provisor.policy.state import Changes, Cluster, Nominations, hosts, offerings, spare, stock
from provisor.policy.state.backoffs import Backoffs, reason_of
from provisor.policy.state.nominations import comes_back
from provisor.policy.state.phases import STARTING

_MOST_USELESS = 3
_BUYS_WITHIN_SECONDS = 30.0
_YIELDS = "pods are waiting for its limits, or for the cluster's"


def is_due(cluster: Cluster) -> bool:
    owners = cluster.provisioners.values()
    return cluster.snapshot.window_closed and any(
        spare.is_asked(each) or each.status.shortfall for each in owners
    )


def add_to(
    nominations: Nominations, changes: Changes, problem: Problem | None, plan: Plan, blocked: Sequence[Pod]
) -> tuple[Problem, Plan, Yielding]:
    """Solve again with spare room. Also returns who gives theirs up, as for the `blocked` pods."""
    cluster = changes.cluster
    problem = problem or hosts.problem(cluster, nominations.hosts)
    asked = spare.wanted(cluster, problem, plan)
    yielding = _yielding(cluster, problem, asked, blocked)
    moving = _about_to_buy(changes)
    waits = {
        each.provisioner: _YIELDS if each.provisioner in yielding else _wait(changes, each) for each in asked
    }
    wider = replace(
        problem,
        spare=tuple(each for each in asked if not (waits[each.provisioner] or each.provisioner in moving)),
    )
    joint = solver.solve(wider) if wider.spare else plan
    if wider.spare and (awaited := _bought_already(nominations, changes, joint)):
        moving |= awaited
        wider = replace(wider, spare=tuple(each for each in wider.spare if each.provisioner not in awaited))
        joint = solver.solve(wider)
    if wider.spare and _serves_the_same(problem, plan, joint):
        if _note_useless(changes, joint):
            changes.solve_now()  # by when that has been counted, and may have begun a wait
            return problem, plan, yielding
        problem, plan = wider, joint
    idle = tuple(each for each in asked if waits[each.provisioner])
    short = {**plan.short, **solver.solve(replace(problem, pods=(), pools=(), spare=idle)).short}
    for name in cluster.provisioners.keys() - moving:
        changes.edit_provisioner_status(name, shortfall=short.get(name, NOTHING))
    for name, lacking in short.items():
        why = waits[name] or "its limits, or what can be bought, allow no more"
        reason = Reason(Code.HEADROOM_SHORT, f"its headroom or minimum is short of {lacking}: {why}")
        changes.notify(cluster.provisioners[name], reason, warning=True)
        changes.solve_by(stock.changes_at(cluster))
        for outage in offerings.current_outages(cluster):
            changes.solve_by(outage.until)
    return problem, replace(plan, short=FrozenMap(short)), yielding


def _serves_the_same(problem: Problem, plan: Plan, joint: Plan) -> bool:
    """Whether spare room costs no pod its place, and leaves each gang as it was admitted."""
    before, after = ({placed.pod.uid for placed in each.placements} for each in (plan, joint))
    same_gangs = all((gang.pods[0] in before) == (gang.pods[0] in after) for gang in problem.gangs)
    return len(after) >= len(before) and same_gangs and joint.domains == plan.domains


def _about_to_buy(changes: Changes) -> set[str]:
    """The Provisioners with a move that has just begun. It buys their spare room itself, with its pods'."""
    machines, found = changes.cluster.machines.values(), set()
    replaced = {name for machine in machines for name in machine.replaces}
    for machine in machines:
        record = machine.status.disruption
        fresh = record and record.step == Step.PLANNED and machine.name not in replaced
        if record and fresh and changes.cluster.now < record.since + _BUYS_WITHIN_SECONDS:
            changes.solve_by(record.since + _BUYS_WITHIN_SECONDS)
            found.add(machine.provisioner)
    return found


def _bought_already(nominations: Nominations, changes: Changes, plan: Plan) -> set[str]:
    """The Provisioners whose headroom a plan buys, though it passes over a starting Machine bought for that.

    No plan counts on one of a type that has failed to start, so every solve would buy another.
    """
    cluster, used = changes.cluster, {*plan.spare_on, *(placed.node for placed in plan.placements)}
    buying = {new.provisioner for new in plan.machines if new.name in plan.spare_on}
    found = {
        machine.provisioner
        for machine in cluster.unsettled()
        if machine.provisioner in buying and cluster.provisioners[machine.provisioner].headroom
        if machine.status.phase in STARTING and machine.deleted is None and spare.was_bought(machine)
        if (host := cluster.host_name(machine)) not in used and not nominations.uids_on(host)
    }
    if found:
        changes.solve_by(cluster.now + _BUYS_WITHIN_SECONDS)
    return found


def _yielding(cluster: Cluster, problem: Problem, asked: Sequence[Spare], blocked: Sequence[Pod]) -> Yielding:
    """The pods that each Provisioner gives way to: those that wait for a limit, or whose replacement does.

    It goes on until they have a place. Their reason may change once its machines are gone, and if it
    bought them again for that, it would never come to rest.
    """
    selection = cluster.snapshot.memo.selection
    stuck = (
        node
        for node in selection.outdated
        if (why := selection.stays.get(node)) and why.code == Code.LIMIT_REACHED
    )
    blocked = [*blocked, *(pod for node in sorted(stuck) for pod in cluster.pods_on(node) if comes_back(pod))]

    def waits(uid: str) -> bool:
        pod = cluster.pods.get(uid)
        return pod is not None and (pod.waiting or pod.node in selection.outdated)

    found = {name: frozenset(filter(waits, uids)) for name, uids in cluster.snapshot.memo.yielding.items()}
    for name in sorted(_in_the_way(cluster, problem, asked, blocked)) if blocked else ():
        found[name] = frozenset(pod.uid for pod in blocked).union(found.get(name, ()))
    return FrozenMap({name: uids for name, uids in found.items() if uids})


def _in_the_way(
    cluster: Cluster, problem: Problem, asked: Sequence[Spare], blocked: Sequence[Pod]
) -> frozenset[str]:
    """The Provisioners whose machines count against a limit that keeps one of these pods waiting."""
    names, cap = frozenset(each.provisioner for each in asked), cluster.settings.limits
    waiting = replace(problem, pods=tuple(blocked), gangs=(), hosts=(), room=cap)
    if cap != UNLIMITED and solver.solve(waiting).placements:
        return names
    limited = (pool for pool in problem.pools if pool.provisioner.name in names and pool.room != UNLIMITED)
    return frozenset(
        pool.provisioner.name
        for pool in limited
        if solver.solve(replace(waiting, pools=(replace(pool, room=pool.provisioner.limits),))).placements
    )


def _wait(changes: Changes, asked: Spare) -> str:
    """Why nothing is bought for a Provisioner's spare room now."""
    cluster, key = changes.cluster, spare.workload_name(asked.provisioner)
    if backoff := Backoffs(cluster).of(Tried.PURCHASE, key):
        changes.solve_by(backoff.until)
        return reason_of(backoff).message
    useless = [machine.name for machine in _idle(cluster, asked.provisioner) if _has_failed(machine)]
    return f"Machines {', '.join(useless)} were bought for it, and cannot hold it" * (
        len(useless) >= _MOST_USELESS
    )


def _idle(cluster: Cluster, provisioner: str) -> list[Machine]:
    """The Machines that were bought for spare room, and have a Node that runs no pod."""
    return [
        machine
        for machine in cluster.machines_of(provisioner)
        if spare.was_bought(machine)
        and machine.status.phase not in (Phase.PENDING, Phase.LAUNCHED)
        and machine.deleted is None
        and setbacks.is_idle(cluster, machine)
    ]


def _note_useless(changes: Changes, plan: Plan) -> bool:
    """Note a setback on each Machine that holds none of the headroom which a plan buys for again, if any."""
    cluster, used = changes.cluster, {*plan.spare_on, *(placed.node for placed in plan.placements)}
    owners = sorted({new.provisioner for new in plan.machines if new.name in plan.spare_on})
    useless = [
        machine
        for name in owners
        for machine in (_idle(cluster, name) if cluster.provisioners[name].headroom else ())
        if cluster.host_name(machine) not in used and not _has_failed(machine)
    ]
    for machine in useless:
        why = f"Machine {machine.name} was bought for it, and holds none of it"
        changes.note_setback(machine.name, Tried.PURCHASE, spare.workload_name(machine.provisioner), why)
    return bool(useless)


def _has_failed(machine: Machine) -> bool:
    return any(each.workload == spare.workload_name(machine.provisioner) for each in machine.status.setbacks)
