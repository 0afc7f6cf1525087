"""List, terminate and disown the instances that carry both our tag and the cluster's."""

import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Aws, Json, in_chunks, where
from provisor.cloud.ec2.errors import THROTTLED
from provisor.cloud.provider import Clock, CloudError
from provisor.kube import Client, KubeError, kinds
from provisor.model import keys
from provisor.model.instances import Failure, FailureKind, Instance, InstanceState

log = logging.getLogger(__name__)

VISIBILITY = 300.0
SHUTDOWN = 600.0  # a kubelet takes up to 150 s to end its pods, and bare metal minutes to power off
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
    # By filter and not by InstanceIds, where one unknown id fails the whole call.
    reservations = aws.pages("ec2:DescribeInstances", "Reservations", Filters=filters, MaxResults=1000)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def read_instance(found: Json) -> Instance:
    own, zone = tags.read(found), found["Placement"]["AvailabilityZone"]
    # An instance may also have landed in an open reservation that nobody planned with.
    reservation = found.get("CapacityReservationId", "") if tags.RESERVATION in own else ""
    bought_as = keys.SPOT if found.get("InstanceLifecycle") == "spot" else keys.ON_DEMAND
    return Instance(
        found["InstanceId"],
        own.get(tags.LAUNCH, ""),
        own.get(tags.PROVISIONER, ""),
        found["InstanceType"],
        zone,
        keys.RESERVED_CAPACITY if reservation else bought_as,
        provider_id(zone, found["InstanceId"]),
        found["LaunchTime"].timestamp(),
        _STATES.get(found["State"]["Name"], InstanceState.RUNNING),
        found.get("ImageId", ""),
        reservation,
        shutting_down=found["State"]["Name"] == "shutting-down",
        state_reason=found.get("StateReason", {}).get("Message", "")[:300],
    )


class Instances:
    def __init__(self, aws: Aws, clock: Clock, cluster: str, client: Client | None) -> None:
        self._aws, self._clock, self._cluster, self._client = aws, clock, cluster, client
        self._uid, self._warned = "", False
        self.failing = False  # whether the last listing failed
        self.placement_groups: dict[str, str] = {}  # those that instances were in at the last listing -> zone
        self._lock = threading.Lock()
        self._young: dict[str, float] = {}  # ours, though EC2 may yet deny knowing them -> until when

    def cluster_uid(self) -> str:
        """Which cluster the Machines are in, whatever --cluster-name says. Empty if there is none."""
        if self._client and not self._uid:
            try:
                # Listed, since the operator's role may not get a namespace.
                found = self._client.list(kinds.NAMESPACE, fields="metadata.name=kube-system")
            except KubeError as error:
                raise CloudError(Failure(FailureKind.UNKNOWN, "NoClusterUid", str(error))) from None
            if not found:
                raise CloudError(Failure(FailureKind.UNKNOWN, "NoClusterUid", "there is no kube-system yet"))
            self._uid = found[0]["metadata"]["uid"]
        return self._uid

    def _is_ours(self, found: Json) -> bool:
        """Under another cluster's name, each of its instances would look like one that lost its Machine."""
        if not tags.is_ours(found, self._cluster):
            return False
        uid = self.cluster_uid()
        if not uid or tags.read(found).get(tags.CLUSTER_UID, uid) == uid:
            return True
        if not self._warned:
            self._warned = True
            log.warning(
                "%s was launched for %s from another Kubernetes cluster, so it and its like are left alone; "
                "check --cluster-name and the kubeconfig",
                found["InstanceId"],
                self._cluster,
            )
        return False

    def all(self, launch_id: str = "") -> list[Instance]:
        filters = [
            *tags.owned_by(self._cluster),
            *([where(f"tag:{tags.LAUNCH}", launch_id)] if launch_id else []),
        ]
        try:
            described = [each for each in describe(self._aws, filters) if self._is_ours(each)]
        except CloudError:
            self.failing = True
            raise
        found, self.failing = [read_instance(each) for each in described], False
        if not launch_id:
            places = (each["Placement"] for each in described if each["State"]["Name"] != "terminated")
            self.placement_groups = {
                e["GroupName"]: e["AvailabilityZone"] for e in places if e.get("GroupName")
            }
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
                found, unread = self._read(chunk)
                failed |= unread
                if ours := self._live_and_ours([each for each in chunk if each not in unread], found):
                    failed |= self._call(ours, action, key, more)
            except CloudError as error:
                failed |= dict.fromkeys(chunk, error.failure)
        return failed

    def _read(self, ids: Sequence[str]) -> tuple[dict[str, Json], dict[str, Failure]]:
        """The instances as they are now, and why some could not be read."""
        try:
            return {
                each["InstanceId"]: each for each in describe(self._aws, [where("instance-id", *ids)])
            }, {}
        except CloudError as error:
            if error.failure.kind != FailureKind.UNKNOWN or error.failure.code in (*THROTTLED, "Unreachable"):
                raise
        # While a zone is down, only a call that names instances of other zones succeeds.
        found, unread = dict[str, Json](), dict[str, Failure]()
        for each in ids:
            try:
                answer = self._aws.call("ec2:DescribeInstances", InstanceIds=[each])["Reservations"]
                found |= {
                    one["InstanceId"]: one for reservation in answer for one in reservation["Instances"]
                }
            except CloudError as error:
                unread |= {each: error.failure} if error.failure.code != _NOT_FOUND else {}
        return found, unread

    def _live_and_ours(self, ids: Sequence[str], found: dict[str, Json]) -> list[str]:
        """The tags were read afresh, so that this holds even under a policy that would allow more."""
        live = {
            key
            for key, each in found.items()
            if self._is_ours(each) and read_instance(each).state != InstanceState.TERMINATED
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
