"""The stage that admits groups, solves for them and for single pods together, and buys the plan."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from provisor.model.groups import GroupVerdict
from provisor.model.memo import Feasible, Yielding
from provisor.model.plan import Plan, Problem
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.admission.node_quotas import NodeQuotas
from provisor.policy.gangs import advance, gather
from provisor.policy.gangs.demand import Question, admit, readmit
from provisor.policy.gangs.feasibility import Feasibility
from provisor.policy.gangs.findings import Findings
from provisor.policy.gangs.oversized import Oversized
from provisor.policy.gangs.preemption import Room, make_room
from provisor.policy.provisioning import demand, headroom, solve, trickle
from provisor.policy.state import Changes, Cluster, Nominations
from provisor.policy.state.backoffs import Backoffs


class Bought(NamedTuple):
    problem: Problem | None = None
    plan: Plan = Plan()
    waiting: FrozenMap[Reason] = EMPTY
    verdicts: tuple[GroupVerdict, ...] = ()
    feasible: tuple[Feasible, ...] = ()
    yielding: Yielding | None = None  # None if no solve has looked at it
    in_the_way: frozenset[str] | None = frozenset()  # likewise
    backlog_until: float = 0.0


def _single_pods(
    cluster: Cluster, nominations: Nominations, changes: Changes, backoffs: Backoffs
) -> tuple[list[demand.Demand], dict[str, Reason]]:
    """The sources of demand outside groups, and why other such pods wait."""
    pending = demand.pending_pods(cluster, nominations, backoffs)
    waiting = demand.keep_waiting(nominations, changes, pending.waits)
    return [pending, demand.displaced_pods(cluster, nominations, backoffs)], waiting


def for_pods(cluster: Cluster, nominations: Nominations, changes: Changes, backoffs: Backoffs) -> Bought:
    """Buy for the pods that are in no group."""
    sources, waiting = _single_pods(cluster, nominations, changes, backoffs)
    due = solve.ask_for_turn(cluster, changes, sources)
    solved = solve.solve(cluster, nominations, sources) if due else solve.Solved()
    bought = _with_spare_room(nominations, changes, solved, _at_a_limit(solved.plan))
    if bought.problem and (cluster.snapshot.proposes or not cluster.snapshot.dry_run):
        solve.carry_out(nominations, changes, bought.problem, bought.plan)
    return bought._replace(waiting=FrozenMap(waiting))


def _at_a_limit(plan: Plan) -> list[Pod]:
    return [left.pod for left in plan.unplaced if left.reason.code == Code.LIMIT_REACHED]


def _with_spare_room(
    nominations: Nominations,
    changes: Changes,
    solved: solve.Solved,
    blocked: list[Pod],
    narrowed: Callable[[Plan], Plan] = lambda same: same,
) -> Bought:
    """A plan together with spare room. `blocked` are the pods that wait for a limit."""
    problem, plan, yielding = solved.problem, solved.plan, None
    if solved.partial:
        changes.solve_now()
    if problem:
        plan = trickle.with_room_to_grow(changes.cluster, problem, plan)
    if headroom.is_due(changes.cluster):
        problem, plan, yielding = headroom.add_to(nominations, changes, problem, plan, blocked)
    return Bought(problem, narrowed(plan) if problem else plan, yielding=yielding)


def for_pods_and_groups(
    cluster: Cluster, nominations: Nominations, changes: Changes, backoffs: Backoffs
) -> Bought:
    """Buy for single pods and admitted groups in one plan, and take each group a step further."""
    groups = gather.gather(cluster, nominations, changes, backoffs)
    (pending, displaced), single_waits = _single_pods(cluster, nominations, changes, backoffs)
    quotas = NodeQuotas(cluster, nominations.hosts, groups.queues, groups.queue_of)
    oversized = Oversized(cluster, nominations.hosts)
    question = Question(
        cluster,
        nominations.hosts,
        groups,
        Feasibility(cluster),
        backoffs,
        quotas,
        oversized,
        pending,
        displaced,
    )
    admitted, solved = admit(question, Findings()), solve.Solved()
    waiting = groups.waiting | demand.keep_waiting(nominations, changes, admitted.demand.waits)
    unsolved = solve.ask_for_turn(cluster, changes, [admitted.single, admitted.demand])
    blocked: dict[Pod, None] = {}
    while unsolved:
        solved = solve.solve(cluster, nominations, [admitted.single, admitted.demand])
        blocked |= dict.fromkeys(_at_a_limit(solved.plan))
        # A gang that the plan leaves out gives up its quota, which may let another in.
        admitted, unsolved = readmit(question, admitted, solved.plan)
        waiting |= demand.keep_waiting(nominations, changes, admitted.demand.waits)
    if admitted.single is not pending:
        single_waits |= demand.keep_waiting(nominations, changes, admitted.single.waits)
    changes.solve_by(oversized.until)
    limited = (cluster.pods.get(uid) for uid, why in waiting.items() if why.code == Code.LIMIT_REACHED)
    bought = _with_spare_room(
        nominations,
        changes,
        solved,
        list(blocked | dict.fromkeys(filter(None, limited))),
        quotas.narrowed,
    )
    if bought.problem:
        solve.carry_out(nominations, changes, bought.problem, bought.plan)
    solving = cluster.snapshot.window_closed
    room = make_room(nominations, changes, question, admitted) if solving else Room({}, frozenset())
    verdicts, group_waits = advance.advance(cluster, nominations, changes, groups, admitted, room.preemptions)
    if groups.in_line:
        changes.wake_by(backlog_until := cluster.snapshot.memo.backlog_until)
    else:
        backlog_until = min((when for when in admitted.starves_at if when > cluster.now), default=inf)
    reasons = FrozenMap(group_waits | waiting | single_waits)
    return bought._replace(
        waiting=reasons,
        verdicts=tuple(verdicts),
        backlog_until=backlog_until,
        feasible=question.feasibility.memo(),
        in_the_way=room.in_the_way if solving else None,
    )
