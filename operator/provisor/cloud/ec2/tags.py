"""The tags that say whose an instance or a launch template is."""

import re
from collections.abc import Mapping

from provisor.cloud.ec2.aws import Json, where
from provisor.model import keys
from provisor.model.errors import InvalidInput

PROVISIONER = keys.PROVISIONER
LAUNCH = f"{keys.GROUP}/launch-id"
CLUSTER_UID = f"{keys.GROUP}/cluster-uid"
RESERVATION = f"{keys.GROUP}/reservation"
CLUSTER_PREFIX = "kubernetes.io/cluster/"
OWNED = "owned"

_CLUSTER_NAME = re.compile(r"[0-9A-Za-z][A-Za-z0-9_-]{0,99}")


def check_cluster(name: str) -> str:
    if not _CLUSTER_NAME.fullmatch(name):
        cause = f"{name!r} is not the name of an EKS cluster" if name else "the ec2 provider needs it"
        raise InvalidInput(field="--cluster-name", cause=cause, fix="give the name that EKS lists")
    return name


def ownership(cluster: str, provisioner: str) -> dict[str, str]:
    return {CLUSTER_PREFIX + cluster: OWNED, PROVISIONER: provisioner}


def owned_by(cluster: str) -> list[Json]:
    """Filters for what is ours. Karpenter's and EKS's own nodes carry the cluster's tag too."""
    return [where(f"tag:{CLUSTER_PREFIX}{cluster}", OWNED), where("tag-key", PROVISIONER)]


def is_ours(resource: Json, cluster: str) -> bool:
    found = read(resource)
    return found.get(CLUSTER_PREFIX + cluster) == OWNED and PROVISIONER in found


def read(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}


def on(tags: Mapping[str, str], *resource_types: str) -> list[Json]:
    listed = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    return [{"ResourceType": each, "Tags": listed} for each in resource_types]
