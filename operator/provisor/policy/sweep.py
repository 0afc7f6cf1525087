"""Compare instances and Nodes with Machines, and remove what is ours and has lost its Machine."""

import re

from provisor.model import keys
from provisor.model.actions import Terminate
from provisor.model.instances import Instance, InstanceState
from provisor.model.reasons import Reason
from provisor.model.values import FrozenMap
from provisor.policy import marks, supply
from provisor.policy.cycle import Cycle
from provisor.policy.drain import drain
from provisor.policy.termination import remove_node

_POLL_SECONDS = 10.0


def sweep(cycle: Cycle) -> None:
    # An instance is an orphan only if no Machine has it, and that cannot be told from half the picture.
    if cycle.snapshot.cloud.listed_at is None or cycle.cannot_read("Machine") or cycle.cannot_read("Node"):
        return
    for instance in supply.orphans(cycle):
        if cycle.due(instance.launched_at + cycle.timeouts.orphan):
            _remove_instance(cycle, instance)
    _remove_nodes(cycle)


def _remove_instance(cycle: Cycle, instance: Instance) -> None:
    node = cycle.node_with(instance.provider_id)
    if node and instance.state == InstanceState.RUNNING:
        cycle.notify(
            node, Reason("Orphaned", f"instance {instance.id} has no Machine, and is removed"), warning=True
        )
        # With no Machine to say when the drain began, its waits would never end.
        since = node.annotations.get(keys.ORPHANED, "")
        if not re.fullmatch("[0-9]{1,12}", since):
            since = str(int(cycle.now))
            node = cycle.edit_node(
                node.name, annotations=FrozenMap({**node.annotations, keys.ORPHANED: since})
            )
        if drain(cycle, node, float(since), None):
            return
    cycle.act(Terminate(instance.id, orphan=True))
    cycle.wake_by(cycle.now + _POLL_SECONDS)


def _remove_nodes(cycle: Cycle) -> None:
    strays = [
        node
        for node in cycle.snapshot.nodes
        if keys.PROVISIONER in node.labels
        and not cycle.machine_of(node.name)
        and keys.KEPT not in node.annotations
    ]
    if not strays:
        return
    states = {each.provider_id: each.state for each in cycle.snapshot.cloud.instances.values()}
    for node in strays:
        state = states.get(node.provider_id)
        if state == InstanceState.TERMINATED:
            remove_node(cycle, node)
        elif state is None and keys.FINALIZER in node.finalizers:
            # With no instance to vouch for it, a Node that still reports is never deleted, only let go.
            if node.deleted is not None:
                cycle.edit_node(node.name, finalizers=marks.without_finalizer(node.finalizers))
            elif not node.ready and cycle.due(node.ready_changed + cycle.timeouts.unready):
                remove_node(cycle, node)
