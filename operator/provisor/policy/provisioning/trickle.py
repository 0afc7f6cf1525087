"""When pods keep coming a few at a time, buy a larger machine than those that wait need."""

from collections import Counter
from itertools import takewhile

from msgspec.structs import replace

from provisor import solver
from provisor.model.machines import Machine
from provisor.model.plan import Plan, Problem, Spare
from provisor.model.resources import CPU, MEMORY, Resources, is_extended
from provisor.model.values import EMPTY
from provisor.policy.machines import setbacks
from provisor.policy.state import Cluster, spare

_WINDOW_SECONDS = 3600.0
_FEWEST_PURCHASES = 3
_EXPECTED = 0.5  # of what has come in the window
_LARGE_ENOUGH = 15_000  # millicores: a machine of 16 CPUs, of which daemons and the kubelet take about 2%


def with_room_to_grow(cluster: Cluster, problem: Problem, plan: Plan) -> Plan:
    """The plan, or one whose machine has more room, if it is the latest of many small purchases."""
    if len(plan.machines) != 1 or plan.unplaced or problem.gangs:
        return plan
    new = plan.machines[0]
    owner = cluster.provisioners[new.provisioner]
    if spare.is_asked(owner) or any(map(is_extended, new.requests)) or new.requests[CPU] >= _LARGE_ENOUGH:
        return plan
    recent = _small_purchases(cluster, owner.name)
    # The pods of a node that is being drained are no sign of growth.
    drained = (
        each for each in cluster.unsettled() if each.provisioner == owner.name and each.deleted is not None
    )
    if len(recent) < _FEWEST_PURCHASES or not all(setbacks.is_idle(cluster, each) for each in drained):
        return plan
    hosts = set(map(cluster.host_name, recent))
    pods = (pod for host in problem.hosts if host.node.name in hosts for pod in host.pods)
    came = Resources.total(pod.spec.requests for pod in pods if pod.deleted is None and not pod.tied_to_node)
    share = min(_EXPECTED, (_LARGE_ENOUGH - new.requests[CPU]) / max(1, came[CPU]))
    expected = Resources.of({name: round(came[name] * share) for name in (CPU, MEMORY)})
    room = Spare(owner.name, expected, taints=owner.template.taints)
    larger = solver.solve(replace(problem, spare=(room,), room=replace(problem.room, nodes=1)))
    return plan if larger.unplaced else replace(larger, short=EMPTY)


def _small_purchases(cluster: Cluster, provisioner: str) -> list[Machine]:
    """The Machines that were each bought alone for pending pods within the window, and are still here."""
    young = takewhile(lambda each: cluster.now < each.created + _WINDOW_SECONDS, cluster.kept(_newest_first))
    recent = [each for each in young if each.provisioner == provisioner and not (each.replaces or each.group)]
    together = Counter(int(machine.created) for machine in recent)
    alone = (machine for machine in recent if together[int(machine.created)] == 1 and machine.deleted is None)
    return [machine for machine in alone if machine.requests[CPU] <= 2 * _LARGE_ENOUGH]


def _newest_first(cluster: Cluster) -> list[Machine]:
    return sorted(
        (cluster.machines[name] for name in cluster.stored_machines), key=lambda each: -each.created
    )


def fills_by(cluster: Cluster, machine: Machine) -> float:
    """Until when a Machine that was bought with room to grow is given time to fill; 0 for any other."""
    owner = cluster.provisioners.get(machine.provisioner)
    roomy = spare.was_bought(machine) and owner and not spare.is_asked(owner)
    return machine.created + _WINDOW_SECONDS if roomy else 0.0
