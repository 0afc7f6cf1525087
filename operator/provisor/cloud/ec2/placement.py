"""Placement groups: the one that a Provisioner names, or one of our own for each gang."""

import hashlib
import threading
from collections.abc import Collection

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Aws, where
from provisor.cloud.ec2.instances import VISIBILITY
from provisor.cloud.ec2.spec import PlacementSpec, wrong
from provisor.cloud.provider import Clock, CloudError
from provisor.model.values import Value

CLUSTER = "cluster"
ID_LABEL = "karpenter.k8s.aws/placement-group-id"


class Group(Value, frozen=True):
    id: str
    name: str
    strategy: str


def read_group(aws: Aws, spec: PlacementSpec) -> Group:
    # One that another account shares can be asked for only by its id.
    asked = {"GroupIds": [spec.id]} if spec.id else {"Filters": [where("group-name", spec.name or "")]}
    found = aws.call("ec2:DescribePlacementGroups", **asked)["PlacementGroups"]
    if not (usable := [each for each in found if each.get("State") == "available"]):
        raise wrong("placementGroup", f"{spec.id or spec.name} is not an available placement group")
    return Group(usable[0]["GroupId"], usable[0]["GroupName"], usable[0]["Strategy"])


def name_for(cluster: str, gang: str, zone: str) -> str:
    """A cluster placement group lies in one zone, so a gang that tries another gets another."""
    return f"provisor-{hashlib.sha256(f'{cluster}/{gang}/{zone}'.encode()).hexdigest()[:32]}"


class GangGroups:
    def __init__(self, aws: Aws, clock: Clock, cluster: str) -> None:
        self.in_use = False  # by some Provisioner. Without one, no right to placement groups is needed
        self._aws, self._clock, self._cluster = aws, clock, cluster
        self._lock = threading.Lock()  # held across calls, so that none is deleted as it is about to be used
        self._used_at: dict[str, float] = {}

    def ensure(self, name: str, provisioner: str) -> None:
        own = tags.on(tags.ownership(self._cluster, provisioner), "placement-group")
        with self._lock:
            self._used_at[name] = self._clock()
            try:
                self._aws.call(
                    "ec2:CreatePlacementGroup", GroupName=name, Strategy=CLUSTER, TagSpecifications=own
                )
            except CloudError as error:
                if error.failure.code != "InvalidPlacementGroup.Duplicate":
                    raise

    def tidy(self, occupied: Collection[str]) -> None:
        if not self.in_use:
            return
        found = self._aws.call("ec2:DescribePlacementGroups", Filters=tags.owned_by(self._cluster))
        for name in (
            each["GroupName"] for each in found["PlacementGroups"] if tags.is_ours(each, self._cluster)
        ):
            with self._lock:
                if name in occupied or self._clock() < self._used_at.get(name, 0.0) + VISIBILITY:
                    continue
                self._used_at.pop(name, None)
                try:
                    self._aws.call("ec2:DeletePlacementGroup", GroupName=name)
                except CloudError as error:
                    if error.failure.code not in (
                        "InvalidPlacementGroup.InUse",
                        "InvalidPlacementGroup.Unknown",
                    ):
                        raise
