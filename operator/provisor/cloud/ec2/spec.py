"""A Provisioner's `spec.provider`."""

import json
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from provisor.api.schema import Schema, validate
from provisor.api.units import amount
from provisor.cloud.ec2.shapes import GIB
from provisor.cloud.ec2.tags import CLUSTER_PREFIX
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.resources import EPHEMERAL_STORAGE

FIELD = "spec.provider"
DEFAULT_DISK_GIB = 20
PARAMETER = r"^/([\w./-]|\{(arch|variant|kubernetes)\})+$"
_MOST_TAGS = 45  # of EC2's 50; the rest are ours
_RESERVED_TAGS = {
    "aws:": "AWS",
    f"{keys.GROUP}/": "provisor",
    CLUSTER_PREFIX: "provisor",
    # Karpenter terminates an instance that has these and no NodeClaim.
    "karpenter.sh/nodepool": "Karpenter",
    "karpenter.k8s.aws/ec2nodeclass": "Karpenter",
}
_Text = Annotated[str, Field(min_length=1)]


def _exactly_one(schema: Schema, *names: str) -> None:
    if sum(bool(getattr(schema, name)) for name in names) != 1:
        raise InvalidInput(cause=f"it must have exactly one of {', '.join(names)}", fix="keep one")


class SubnetTerm(Schema):
    id: Annotated[str, Field(pattern=r"^subnet-[0-9a-f]+$")] | None = None
    tags: dict[_Text, str] | None = None

    @model_validator(mode="after")
    def _selects(self) -> Self:
        _exactly_one(self, "id", "tags")
        return self


class GroupTerm(Schema):
    id: Annotated[str, Field(pattern=r"^sg-[0-9a-f]+$")] | None = None
    name: str | None = None
    tags: dict[_Text, str] | None = None

    @model_validator(mode="after")
    def _selects(self) -> Self:
        _exactly_one(self, "id", "name", "tags")
        return self


class ImageSpec(Schema):
    version: Annotated[str, Field(pattern=r"^(latest|v[0-9]{8})$")] | None = None
    ids: list[Annotated[str, Field(pattern=r"^ami-[0-9a-f]+$")]] | None = Field(default=None, max_length=30)
    parameter: Annotated[str, Field(pattern=PARAMETER)] | None = None

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if self.version is not None or self.ids is not None or self.parameter is not None:
            _exactly_one(self, "version", "ids", "parameter")
        return self


class Disk(Schema):
    gib: int = Field(default=DEFAULT_DISK_GIB, alias="size")
    type: Literal["gp3", "gp2", "io1", "io2"] = "gp3"
    iops: int | None = Field(default=None, ge=100)
    throughput: int | None = Field(default=None, ge=125)
    kms_key_id: _Text | None = None

    @field_validator("gib", mode="before")
    @classmethod
    def _in_gib(cls, quantity: Any) -> int:
        size = amount(EPHEMERAL_STORAGE, quantity)
        if not 4 * GIB <= size <= 2**16 * GIB:
            raise InvalidInput(cause=f"{quantity!r} is not between 4Gi and 64Ti", fix="write it as 100Gi")
        return -(-size // GIB)

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.throughput and self.type != "gp3":
            raise InvalidInput(field="throughput", cause=f"{self.type} has no such setting", fix="use gp3")
        if self.iops and self.type == "gp2":
            raise InvalidInput(field="iops", cause="gp2 has no such setting", fix="use gp3")
        if not self.iops and self.type in ("io1", "io2"):
            raise InvalidInput(field="iops", cause=f"{self.type} needs it", fix="set it, or use gp3")
        return self


class Spec(Schema):
    subnets: list[SubnetTerm] = Field(default_factory=list, max_length=30)
    security_groups: list[GroupTerm] = Field(default_factory=list, max_length=30)
    instance_profile: str = ""
    image: ImageSpec = Field(default_factory=ImageSpec)
    disk: Disk = Field(default_factory=Disk)
    tags: dict[_Text, Annotated[str, Field(max_length=256)]] = Field(
        default_factory=dict, max_length=_MOST_TAGS
    )
    user_data: str = ""
    associate_public_ip: bool | None = Field(default=None, alias="associatePublicIP")
    metadata_hop_limit: int = Field(default=1, ge=1, le=64)
    detailed_monitoring: bool = False

    @field_validator("tags")
    @classmethod
    def _not_reserved(cls, tags: dict[str, str]) -> dict[str, str]:
        for key in tags:
            if len(key) > 128:
                raise InvalidInput(cause=f"the key {key[:40]!r}... is over 128 characters", fix="shorten it")
            for prefix, owner in _RESERVED_TAGS.items():
                if key.lower().startswith(prefix):
                    raise InvalidInput(cause=f"the tag {key!r} belongs to {owner}", fix="remove it")
        return tags

    @model_validator(mode="after")
    def _can_launch(self) -> Self:
        if not self.subnets:
            fix = "select the nodes' subnets, as in [{tags: {karpenter.sh/discovery: my-cluster}}]"
            raise InvalidInput(field="subnets", cause="it is missing", fix=fix)
        if not self.instance_profile:
            fix = "name an instance profile whose role may join the cluster"
            raise InvalidInput(field="instanceProfile", cause="it is missing", fix=fix)
        return self


@lru_cache(maxsize=256)
def read_spec(text: str) -> Spec:
    """From `Template.provider`. The result is shared, and must not be changed."""
    return validate(Spec, json.loads(text), field=FIELD)
