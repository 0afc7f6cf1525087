"""Whether a workload must wait before it is bought for or evicted again."""

from collections.abc import Iterable

from provisor.model.outcomes import Backoff, Tried, workload_of
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.policy.state.cluster import Cluster

OTHERS = "*"  # stands for the pods without a record that already existed, once a status has no room for more
_GAVE_UP_AFTER = 4
_WORDS = {
    Tried.PURCHASE: ("machines were bought for it", "bought"),
    Tried.REPLACEMENT: ("replacements were bought for it", "bought"),
    Tried.EVICTION: ("its pods were evicted", "evicted"),
}


def reason_of(backoff: Backoff) -> Reason:
    done, verb = _WORDS[backoff.tried]
    times = "once" if backoff.failures == 1 else f"{backoff.failures} times"
    return Reason(
        Code.GAVE_UP if backoff.failures >= _GAVE_UP_AFTER else Code.BACKING_OFF,
        f"{backoff.workload.partition('#')[0]}: {times} {done} and that did not help, so nothing more is "
        f"{verb} for {backoff.until - backoff.since:.0f} s; last, {backoff.reason}",
    )


class Backoffs:
    """The records of all Provisioners, as they stand when this is built."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        records = (record for owner in cluster.provisioners.values() for record in owner.status.backoffs)
        self._records = {
            (record.tried, record.workload): record for record in sorted(records, key=lambda each: each.since)
        }
        self.in_force = {record.tried for record in self._records.values() if record.until > cluster.now}

    def of(self, tried: Tried, key: str) -> Backoff | None:
        """The wait that is in force for one workload."""
        record = self._records.get((tried, key))
        return record if record and record.until > self._cluster.now else None

    def holding(self, tried: Tried, pods: Iterable[Pod]) -> Backoff | None:
        """The first wait that is in force for one of these pods."""
        for pod in pods if tried in self.in_force else ():
            key = workload_of(pod) if tried is Tried.EVICTION else self._cluster.shape_of(pod)
            record, others = self._records.get((tried, key)), self._records.get((tried, OTHERS))
            if record is None and others and pod.created <= others.since:
                record = others
            if record and record.until > self._cluster.now:
                return record
        return None
