"""The stage that admits groups, solves for them and for single pods together, and buys the plan."""

from typing import NamedTuple

from provisor.model.groups import GroupVerdict
from provisor.model.memo import Feasible
from provisor.model.plan import Plan, Problem
from provisor.model.reasons import Reason
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.gangs import advance, gather
from provisor.policy.gangs.demand import Question, admit, readmit
from provisor.policy.gangs.feasibility import Feasibility
from provisor.policy.gangs.findings import Findings
from provisor.policy.provisioning import demand, solve
from provisor.policy.state import Changes, Cluster, Nominations
from provisor.policy.state.backoffs import Backoffs


class Bought(NamedTuple):
    problem: Problem | None = None
    plan: Plan = Plan()
    waiting: FrozenMap[Reason] = EMPTY
    verdicts: tuple[GroupVerdict, ...] = ()
    feasible: tuple[Feasible, ...] = ()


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
    if not solve.ask_for_turn(cluster, changes, sources):
        return Bought(waiting=FrozenMap(waiting))
    problem, plan = solve.solve(cluster, nominations, changes, sources)
    solve.carry_out(nominations, changes, problem, plan)
    return Bought(problem, plan, FrozenMap(waiting))


def for_pods_and_groups(
    cluster: Cluster, nominations: Nominations, changes: Changes, backoffs: Backoffs
) -> Bought:
    """Buy for single pods and admitted groups in one plan, and take each group a step further."""
    groups = gather.gather(cluster, nominations, changes, backoffs)
    question = Question(cluster, nominations.hosts, groups, Feasibility(cluster), backoffs)
    admitted, problem, plan = admit(question, Findings()), None, Plan()
    waiting = groups.waiting | demand.keep_waiting(nominations, changes, admitted.demand.waits)
    sources, single_waits = _single_pods(cluster, nominations, changes, backoffs)
    unsolved = solve.ask_for_turn(cluster, changes, [*sources, admitted.demand])
    while unsolved:
        problem, plan = solve.solve(cluster, nominations, changes, [*sources, admitted.demand])
        # A gang that the plan leaves out gives up its quota, which may let another in.
        admitted, unsolved = readmit(question, admitted, plan)
        waiting |= demand.keep_waiting(nominations, changes, admitted.demand.waits)
    if problem:
        solve.carry_out(nominations, changes, problem, plan)
    verdicts, group_waits = advance.advance(cluster, nominations, changes, groups, admitted)
    reasons = FrozenMap(group_waits | waiting | single_waits)
    return Bought(problem, plan, reasons, tuple(verdicts), question.feasibility.memo())
