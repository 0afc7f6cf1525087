"""A workload or job that `explain` can be asked about."""

from provisor.model.cluster import Ref
from provisor.model.labels import Labels, Selector
from provisor.model.pods import Owner, Pod
from provisor.model.reasons import Code, Reason
from provisor.model.values import Value

VOLCANO_JOB = "volcano.sh/job-name"
DELETED = Reason(Code.DELETED, "it is being deleted")
FINISHED = Reason(Code.FINISHED, "it has ended")
SUSPENDED = Reason(Code.SUSPENDED, "it is suspended, and has no pods until it is resumed")


class Subject(Value, frozen=True):
    ref: Ref
    wanted: int  # the pods that it would run at once
    # For other projects' kinds, whose pods may have other owners: each has all the labels of one of these.
    pod_labels: tuple[Labels, ...] | None = None
    groups: tuple[str, ...] = ()  # PodGroups that are its own if they exist, even before any pod does
    idle: Reason | None = None  # why it wants no pods
    owner: Owner | None = None
    notes: tuple[str, ...] = ()
    adopts: Selector | None = None  # pods that have no owner

    def has(self, pod: Pod) -> bool:
        if pod.namespace != self.ref.namespace:
            return False
        if self.pod_labels is not None:
            return any(each.items() <= pod.labels.items() for each in self.pod_labels)
        if pod.owner is None:
            return bool(self.adopts and self.adopts.requirements and self.adopts.matches(pod.labels))
        if (self.ref.kind, pod.owner.kind) == ("Deployment", "ReplicaSet"):
            return pod.owner.name.rpartition("-")[0] == self.ref.name
        # Volcano's kind is named Job too.
        return pod.owner == Owner(self.ref.kind, self.ref.name) and VOLCANO_JOB not in pod.labels
