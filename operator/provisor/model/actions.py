"""What a decision asks for.

The actions of one decision may be applied in any order, or only in part: a step that depends on
another waits for a later snapshot to show it. An update carries the object as it was read and as it
should be. It is written under the version that was read, and a conflict drops it.
"""

from provisor.model.cluster import Node, Ref
from provisor.model.groups import PodGroup, Queue
from provisor.model.instances import LaunchRequest
from provisor.model.labels import Labels
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner, ProvisionerStatus
from provisor.model.reasons import Reason
from provisor.model.values import EMPTY, Value


class CreateMachine(Value, frozen=True):
    machine: Machine


class UpdateMachine(Value, frozen=True):
    """Spec, status or finalizers differ. Where `after.deleted` is newly set, delete it after the rest."""

    before: Machine
    after: Machine


class UpdateNode(Value, frozen=True):
    """Labels, annotations, taints, cordon or finalizers differ; `after.deleted` as for a Machine."""

    before: Node
    after: Node


class UpdateProvisioner(Value, frozen=True):
    provisioner: Provisioner
    status: ProvisionerStatus


class UpdateGroup(Value, frozen=True):
    before: PodGroup
    after: PodGroup


class UpdateQueue(Value, frozen=True):
    before: Queue
    after: Queue


class SteerPod(Value, frozen=True):
    """One patch of a pod's spec."""

    pod: Pod
    machine: str = ""  # tolerate this Machine's reservation
    ungate: bool = False  # remove our gate, and no other
    node_selector: Labels = EMPTY  # add these; only together with `ungate`


class NominatePod(Value, frozen=True):
    pod: Pod
    node: str


class EvictPod(Value, frozen=True):
    """Through the Eviction API; a refusal is tried again later."""

    pod: Pod
    dry_run: bool = False


class EvictTogether(Value, frozen=True):
    """Evict these pods, unless a dry run is refused for one of them."""

    pods: tuple[Pod, ...]
    group: Ref  # on whose behalf


class DeletePod(Value, frozen=True):
    """Past every budget: only for a node that is dead or out of time. It counts as a disruption."""

    pod: Pod
    grace_period: int | None = None


class DetachPod(Value, frozen=True):
    """Take a pod out of its ReplicaSet, which then starts a successor. It goes on running and serving."""

    pod: Pod


class ReattachPod(Value, frozen=True):
    """Give a detached pod back to its ReplicaSet."""

    pod: Pod


class SetDeletionCost(Value, frozen=True):
    pod: Pod
    cost: int  # 0 removes ours


class RefreshPods(Value, frozen=True):
    """Read a node's pods from the API server, past the cache; see `Snapshot.refreshed`."""

    node: str


class Launch(Value, frozen=True):
    """Asked for in every decision until `CloudView.launches` has a definite answer; the applier paces it."""

    request: LaunchRequest


class Terminate(Value, frozen=True):
    """Asked for in every decision until the instance shows as terminated; the applier paces it."""

    instance_id: str
    orphan: bool = False


class Notify(Value, frozen=True):
    """An event. The applier drops repeats."""

    ref: Ref
    reason: Reason
    warning: bool = False


PodWrite = SteerPod | NominatePod | EvictPod | DeletePod | DetachPod | ReattachPod | SetDeletionCost
Update = UpdateMachine | UpdateNode | UpdateProvisioner | UpdateGroup | UpdateQueue
# The actions that are requests to the API server.
Write = CreateMachine | Update | PodWrite | EvictTogether | RefreshPods
Action = Write | Launch | Terminate | Notify
