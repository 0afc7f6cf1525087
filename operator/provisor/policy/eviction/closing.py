"""Close a node to new pods, and make sure that the snapshot shows every pod that got in before."""

from provisor.model import keys
from provisor.model.actions import RefreshPods
from provisor.model.labels import untolerated
from provisor.model.pods import Pod
from provisor.policy.state import Changes, taints


def close(changes: Changes, node: str) -> bool:
    """Taint a node. Returns whether the taint is stored; until then nothing may be evicted from it."""
    changes.put_node(taints.tainted(changes.cluster.nodes[node], taints.DISRUPTED_TAINT))
    return taints.has_taint(changes.cluster.stored_nodes[node], keys.DISRUPTED)


def reopen(changes: Changes, node: str) -> None:
    changes.put_node(taints.untainted(changes.cluster.nodes[node], keys.DISRUPTED))


def reread(changes: Changes, node: str) -> bool:
    """Have a closed node's pods read past the cache. Returns whether that has been done.

    A pod may have been bound just before the taint, with its watch event still on the way.
    """
    read = changes.cluster.snapshot.refreshed.get(node)
    if read and read.uid == changes.cluster.nodes[node].uid and taints.has_taint(read, keys.DISRUPTED):
        return True
    changes.act(RefreshPods(node))
    return False


def can_return(pod: Pod) -> bool:
    """Whether a pod tolerates the taint, so that its successor may land on the closed node again."""
    return untolerated((taints.DISRUPTED_TAINT,), pod.spec.tolerations) is None
