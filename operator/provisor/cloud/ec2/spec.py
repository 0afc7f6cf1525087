"""A Provisioner's `spec.provider`."""

import json
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from provisor.api.schema import ResourceList, Schema, validate
from provisor.api.templates import repeated
from provisor.cloud.ec2.disks import FurtherDisk, MainDisk
from provisor.cloud.ec2.families import FAMILIES, Family, OwnSettings
from provisor.cloud.ec2.tags import CLUSTER_PREFIX
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.values import EMPTY

FIELD = "spec.provider"
ROLE = r"(arn:aws[a-z-]*:iam::[0-9]{12}:role/)?[\w+=,.@/-]+"
PARAMETER = r"^/([\w./-]|\{(arch|variant|kubernetes)\})+$"
_MOST_TAGS = 45  # of EC2's 50; the rest are ours, and a reserved instance has one more
_RESERVED_TAGS = {
    "aws:": "AWS",
    f"{keys.GROUP}/": "provisor",
    CLUSTER_PREFIX: "provisor",
    # Karpenter terminates an instance that has these and no NodeClaim.
    "karpenter.sh/nodepool": "Karpenter",
    "karpenter.k8s.aws/ec2nodeclass": "Karpenter",
}
_Text = Annotated[str, Field(min_length=1)]
_ImageId = Annotated[str, Field(pattern=r"^ami-[0-9a-f]+$")]
_Parameter = Annotated[str, Field(pattern=PARAMETER)]


def _exactly_one(schema: Schema, *names: str) -> None:
    if sum(bool(getattr(schema, name)) for name in names) != 1:
        raise InvalidInput(
            cause=f"it must have exactly one of {', '.join(map(to_camel, names))}", fix="keep one"
        )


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


class ImageTerm(Schema):
    id: _ImageId | None = None
    parameter: _Parameter | None = None
    name: _Text | None = None
    tags: dict[_Text, str] | None = None
    owner: Annotated[str, Field(pattern=r"^([0-9]{12}|self|amazon|aws-marketplace)$")] | None = None

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if self.id or self.parameter:
            _exactly_one(self, "id", "parameter", "name", "tags", "owner")
        elif not (self.name or self.tags):
            raise InvalidInput(cause="it selects nothing", fix="give an id, a parameter, a name or tags")
        return self


class ImageSpec(Schema):
    family: Literal["AL2023", "Bottlerocket", "AL2"] | None = None  # under Custom: whose images these are
    version: Annotated[str, Field(pattern=r"^(latest|v[0-9]{8}|v?[0-9]+\.[0-9]+\.[0-9]+)$")] | None = None
    ids: list[_ImageId] | None = Field(default=None, max_length=30)
    parameter: _Parameter | None = None
    terms: list[ImageTerm] | None = Field(default=None, max_length=30)

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if (self.version, self.ids, self.parameter, self.terms) != (None,) * 4:
            _exactly_one(self, "version", "ids", "parameter", "terms")
        return self


class ReservationTerm(Schema):
    id: Annotated[str, Field(pattern=r"^cr-[0-9a-z]+$")] | None = None
    tags: dict[_Text, str] | None = None
    owner: Annotated[str, Field(pattern=r"^[0-9]{12}$")] | None = None
    match: Literal["open", "targeted"] | None = None

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if not (self.id or self.tags or self.match):
            raise InvalidInput(cause="it selects nothing", fix="give an id, tags, or match: open")
        return self


class PlacementSpec(Schema):
    id: Annotated[str, Field(pattern=r"^pg-[0-9a-z]+$")] | None = None
    name: _Text | None = None
    per_gang: bool = False

    @model_validator(mode="after")
    def _selects(self) -> Self:
        _exactly_one(self, "id", "name", "per_gang")
        return self


class InterfaceSpec(Schema):
    card: int = Field(default=0, ge=0, le=63)
    device: int = Field(default=0, ge=0, le=63)
    type: Literal["interface", "efa", "efa-only"] = "interface"


class Spec(Schema):
    family: Literal["AL2023", "Bottlerocket", "AL2", "Custom"] = "AL2023"
    subnets: list[SubnetTerm] = Field(default_factory=list, max_length=30)
    security_groups: list[GroupTerm] = Field(default_factory=list, max_length=30)
    instance_profile: str = ""
    role: Annotated[str, Field(pattern=rf"^({ROLE})?$")] = ""
    image: ImageSpec = Field(default_factory=ImageSpec)
    disk: MainDisk = Field(default_factory=MainDisk)
    disks: list[FurtherDisk] = Field(default_factory=list, max_length=20)
    instance_store: Literal["RAID0"] | None = None
    huge_pages: ResourceList = EMPTY
    prefix_delegation: bool = False
    prefix_count: int | None = Field(default=None, ge=1, le=49)
    reserved_interfaces: int = Field(default=0, ge=0, le=14)
    network_interfaces: list[InterfaceSpec] = Field(default_factory=list, max_length=100)
    placement_group: PlacementSpec | None = None
    reservations: list[ReservationTerm] = Field(default_factory=list, max_length=30)
    tags: dict[_Text, Annotated[str, Field(max_length=256)]] = Field(
        default_factory=dict, max_length=_MOST_TAGS
    )
    user_data: str = ""
    associate_public_ip: bool | None = Field(default=None, alias="associatePublicIP")
    metadata_hop_limit: int = Field(default=1, ge=1, le=64)
    metadata_tokens: Literal["required", "optional"] = "required"
    metadata_ipv6: bool = Field(default=False, alias="metadataIPv6")
    detailed_monitoring: bool = False

    @property
    def image_family(self) -> Family:
        return FAMILIES[self.image.family or self.family]

    @cached_property
    def own_settings(self) -> OwnSettings:
        """Raises InvalidInput for user data that could not work."""
        return FAMILIES[self.family].read(self.user_data)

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
        if not (self.instance_profile or self.role):
            fix = "name an instance profile whose role may join the cluster, or give that role"
            raise InvalidInput(field="instanceProfile", cause="it is missing", fix=fix)
        if self.instance_profile and self.role:
            raise InvalidInput(field="role", cause="instanceProfile is set too", fix="keep one")
        if device := repeated(each.device for each in self.disks):
            raise InvalidInput(field="disks", cause=f"{device} comes twice", fix="list it once")
        if name := next((each for each in self.huge_pages if not each.startswith("hugepages-")), ""):
            raise InvalidInput(field="hugePages", cause=f"{name} is no size of page", fix="use hugepages-2Mi")
        return self

    @model_validator(mode="after")
    def _suits_its_family(self) -> Self:
        image, example = self.image, self.image_family.release
        if image.family and self.family not in ("Custom", image.family):
            cause = f"an image of {image.family} would not join as {self.family}"
            raise InvalidInput(field="image.family", cause=cause, fix="remove it, or set family: Custom")
        if not example and not (image.ids or image.parameter or image.terms):
            cause = f"the family {self.family} has no images of its own"
            raise InvalidInput(
                field="image", cause=cause, fix="give ids, a parameter, terms, or image.family"
            )
        if image.version not in (None, "latest") and ("." in (image.version or "")) != ("." in example):
            cause = f"{image.version} is no release of {self.image_family.name}"
            raise InvalidInput(field="image.version", cause=cause, fix=f"write latest, or one like {example}")
        return self

    @model_validator(mode="after")
    def _has_a_primary_interface(self) -> Self:
        places = {(each.card, each.device): each.type for each in self.network_interfaces}
        if places and (
            len(places) < len(self.network_interfaces) or places.get((0, 0), "efa-only") == "efa-only"
        ):
            fix = "list each card and device once, with an interface or efa as device 0 of card 0"
            raise InvalidInput(field="networkInterfaces", cause="EC2 would refuse these", fix=fix)
        if len(places) > 1 and self.associate_public_ip:
            cause = "EC2 gives none to an instance that starts with several interfaces"
            raise InvalidInput(field="associatePublicIP", cause=cause, fix="remove it")
        return self


@lru_cache(maxsize=256)
def read_spec(text: str) -> Spec:
    """From `Template.provider`. The result is shared, and must not be changed."""
    spec = validate(Spec, json.loads(text), field=FIELD)
    _ = spec.own_settings
    return spec


def wrong(field: str, cause: str, fix: str = "correct it, or check --region") -> InvalidInput:
    return InvalidInput(field=f"{FIELD}.{field}", cause=cause, fix=fix)
