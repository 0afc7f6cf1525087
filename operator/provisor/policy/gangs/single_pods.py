"""Hold the pods outside any group to the queue of their namespace, and out of room that a gang is owed."""

from collections.abc import Mapping

from provisor.model.pods import Pod
from provisor.model.resources import NOTHING
from provisor.policy.admission.kept_room import KeptRoom
from provisor.policy.admission.node_quotas import NodeQuotas
from provisor.policy.admission.queues import QueueUsage
from provisor.policy.gangs.findings import Findings
from provisor.policy.gangs.gather import Groups
from provisor.policy.provisioning.demand import Demand, Wait


def admit_singly(
    groups: Groups,
    usages: Mapping[str, QueueUsage],
    kept: KeptRoom,
    quotas: NodeQuotas,
    findings: Findings,
    pending: Demand,
) -> Demand:
    """The pending pods that may be bought for, charged one by one, the most urgent and then the oldest."""
    if not (pending.pods and (kept.owed or groups.queues.of_namespace)):
        return pending
    allowed, waits = list[Pod](), dict[Pod, Wait]()
    for pod in sorted(pending.pods, key=lambda pod: (-pod.spec.priority, pod.created)):
        size, queue = pod.spec.requests, groups.queues.charged_for(pod)
        usage = usages[queue]  # With no queue it is the root, which has no cap.
        eligible = groups.capacity.eligible([pod.spec], NOTHING) if kept.owed else frozenset()
        refusal = usage.over_cap(size) or usage.over_user_limit(pod.namespace, size)
        reason = refusal.reason if refusal else findings.over_quota.get(pod.uid)
        if reason := reason or kept.objection(eligible, size, pod.spec.priority):
            waits[pod] = Wait(reason, warning=True)
            continue
        (steered,) = quotas.steer([pod])
        if steered.spec not in findings.unplaced:
            usage.charge(pod.namespace, size)
            kept.count(eligible, size)
        elif queue:
            waits[pod] = Wait(findings.unplaced[steered.spec], warning=True)
            continue
        allowed.append(steered)
    return Demand(tuple(allowed), waits=waits)
