"""List, terminate and disown the instances that carry both our tag and the cluster's."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Aws, Json, in_chunks, where
from provisor.cloud.provider import Clock, CloudError
from provisor.model import keys
from provisor.model.instances import Failure, FailureKind, Instance, InstanceState

VISIBILITY = 300.0
_NOT_FOUND = "InvalidInstanceID.NotFound"
_STATES = {
    "stopping": InstanceState.STOPPED,
    "stopped": InstanceState.STOPPED,
    "shutting-down": InstanceState.TERMINATED,
    "terminated": InstanceState.TERMINATED,
}


def provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def describe(aws: Aws, filters: list[Json]) -> list[Json]:
    # By filter and never by InstanceIds, where one unknown id fails the whole call.
    reservations = aws.pages("ec2:DescribeInstances", "Reservations", Filters=filters, MaxResults=1000)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def read_instance(found: Json) -> Instance:
    own, zone = tags.read(found), found["Placement"]["AvailabilityZone"]
    return Instance(
        found["InstanceId"],
        own.get(tags.LAUNCH, ""),
        own.get(tags.PROVISIONER, ""),
        found["InstanceType"],
        zone,
        keys.SPOT if found.get("InstanceLifecycle") == "spot" else keys.ON_DEMAND,
        provider_id(zone, found["InstanceId"]),
        found["LaunchTime"].timestamp(),
        _STATES.get(found["State"]["Name"], InstanceState.RUNNING),
        found.get("ImageId", ""),
    )


class Instances:
    def __init__(self, aws: Aws, clock: Clock, cluster: str) -> None:
        self._aws, self._clock, self._cluster = aws, clock, cluster
        self._lock = threading.Lock()
        self._young: dict[str, float] = {}  # ours, though EC2 may yet deny knowing them -> until when

    def all(self, launch_id: str = "") -> list[Instance]:
        filters = [
            *tags.owned_by(self._cluster),
            *([where(f"tag:{tags.LAUNCH}", launch_id)] if launch_id else []),
        ]
        found = [read_instance(e) for e in describe(self._aws, filters) if tags.is_ours(e, self._cluster)]
        self.remember(found)
        return found

    def remember(self, instances: Iterable[Instance]) -> None:
        with self._lock:
            now, known = self._clock(), {each.id: each.launched_at + VISIBILITY for each in instances}
            self._young = {key: until for key, until in (self._young | known).items() if until > now}

    def terminate(self, ids: Sequence[str]) -> dict[str, Failure]:
        return self._change(ids, "ec2:TerminateInstances", "InstanceIds")

    def disown(self, ids: Sequence[str]) -> dict[str, Failure]:
        ours = [{"Key": tags.PROVISIONER}, {"Key": tags.LAUNCH}]
        failed = self._change(ids, "ec2:DeleteTags", "Resources", Tags=ours)
        with self._lock:
            for done in set(ids) - failed.keys():
                self._young.pop(done, None)
        return failed

    def _change(self, ids: Sequence[str], action: str, key: str, **more: Any) -> dict[str, Failure]:
        failed: dict[str, Failure] = {}
        for chunk in in_chunks(ids):
            try:
                if ours := self._live_and_ours(chunk):
                    failed |= self._call(ours, action, key, more)
            except CloudError as error:
                failed |= dict.fromkeys(chunk, error.failure)
        return failed

    def _live_and_ours(self, ids: Sequence[str]) -> list[str]:
        """The tags are read afresh, so that this holds even under a policy that would allow more."""
        found = {each["InstanceId"]: each for each in describe(self._aws, [where("instance-id", *ids)])}
        live = {
            key
            for key, each in found.items()
            if tags.is_ours(each, self._cluster) and read_instance(each).state != InstanceState.TERMINATED
        }
        return [each for each in ids if each in live or (each not in found and self._is_young(each))]

    def _call(self, ids: list[str], action: str, key: str, more: Json) -> dict[str, Failure]:
        try:
            self._aws.call(action, **{key: ids}, **more)
        except CloudError as error:
            if error.failure.kind == FailureKind.UNKNOWN:
                raise
            if len(ids) > 1:
                # One unknown or protected instance fails the rest of its call.
                return {k: v for each in ids for k, v in self._call([each], action, key, more).items()}
            if error.failure.code != _NOT_FOUND:
                return {ids[0]: error.failure}
            if self._is_young(ids[0]):
                return {ids[0]: Failure(FailureKind.UNKNOWN, _NOT_FOUND, f"EC2 does not show {ids[0]} yet")}
        return {}

    def _is_young(self, instance_id: str) -> bool:
        with self._lock:
            return self._young.get(instance_id, 0.0) > self._clock()
