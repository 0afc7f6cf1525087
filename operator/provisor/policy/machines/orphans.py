"""Compare instances and Nodes with Machines, and remove what is ours and has lost its Machine."""

import re

from provisor.model import keys
from provisor.model.actions import Terminate
from provisor.model.cluster import Node
from provisor.model.instances import Instance, InstanceState
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.machines.drain import drain
from provisor.policy.machines.termination import remove_node
from provisor.policy.state import Changes, Cluster, Nominations, limits, taints

_POLL_SECONDS = 10.0


def remove_orphans(cluster: Cluster, _: Nominations, changes: Changes) -> None:
    # An instance is an orphan only if no Machine has it, and that cannot be told from half the picture.
    if cluster.snapshot.cloud.listed_at is None or any(map(cluster.cannot_read, ("Machine", "Node"))):
        return
    for instance in limits.orphans(cluster):
        if not changes.wait_until(instance.launched_at + cluster.timeouts.orphan):
            _remove_instance(cluster, changes, instance)
    _remove_nodes(cluster, changes)


def _remove_instance(cluster: Cluster, changes: Changes, instance: Instance) -> None:
    node = cluster.node_with(instance.provider_id)
    if node and instance.state == InstanceState.RUNNING:
        changes.notify(
            node,
            Reason(Code.ORPHANED, f"instance {instance.id} has no Machine, and is removed"),
            warning=True,
        )
        # With no Machine to say when the drain began, its waits would never end.
        since = node.annotations.get(keys.ORPHANED, "")
        if not re.fullmatch("[0-9]{1,12}", since):
            since = str(int(cluster.now))
            node = changes.edit_node(
                node.name, annotations=FrozenMap({**node.annotations, keys.ORPHANED: since})
            )
        if drain(cluster, changes, node, float(since), None):
            return
    changes.act(Terminate(instance.id, orphan=True))
    changes.wake_by(cluster.now + _POLL_SECONDS)


def _unowned_nodes(cluster: Cluster) -> list[Node]:
    return [
        node
        for node in cluster.snapshot.nodes
        if keys.PROVISIONER in node.labels
        and not cluster.machine_of(node.name)
        and keys.KEPT not in node.annotations
    ]


def _remove_nodes(cluster: Cluster, changes: Changes) -> None:
    if not (unowned := cluster.kept(_unowned_nodes)):
        return
    instances = {e.provider_id: e for e in cluster.snapshot.cloud.instances.values() if e.provider_id}
    for node in unowned:
        instance = instances.get(node.provider_id)
        if instance and instance.state == InstanceState.TERMINATED and not instance.shutting_down:
            remove_node(changes, node)
        elif instance is None and keys.FINALIZER in node.finalizers:
            # With no instance to vouch for it, a Node that still reports is never deleted, only let go.
            if node.deleted is not None:
                changes.edit_node(node.name, finalizers=taints.without_finalizer(node.finalizers))
            elif not node.ready and not changes.wait_until(node.ready_changed + cluster.timeouts.unready):
                remove_node(changes, node)
