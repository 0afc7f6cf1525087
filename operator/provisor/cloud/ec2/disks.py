"""A node's EBS disks: their settings, and the launch template's mappings. Pure."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from provisor.api.schema import Schema
from provisor.api.units import amount
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.shapes import GIB
from provisor.model.errors import InvalidInput
from provisor.model.resources import EPHEMERAL_STORAGE

DEFAULT_GIB = 20


class Disk(Schema):
    LEAST_GIB: ClassVar[int] = 1

    gib: int | None = Field(default=None, alias="size")
    type: Literal["gp3", "gp2", "io1", "io2", "st1", "sc1"] = "gp3"
    iops: int | None = Field(default=None, ge=100)
    throughput: int | None = Field(default=None, ge=125)
    kms_key_id: Annotated[str, Field(min_length=1)] | None = None
    snapshot_id: Annotated[str, Field(pattern=r"^snap-[0-9a-f]+$")] | None = None
    initialization_rate: int | None = Field(default=None, ge=100, le=300)

    @field_validator("gib", mode="before")
    @classmethod
    def _in_gib(cls, quantity: Any) -> int:
        size = amount(EPHEMERAL_STORAGE, quantity)
        if not cls.LEAST_GIB * GIB <= size <= 2**16 * GIB:
            raise InvalidInput(
                cause=f"{quantity!r} is not between {cls.LEAST_GIB}Gi and 64Ti", fix="write it as 100Gi"
            )
        return -(-size // GIB)

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.throughput and self.type != "gp3":
            raise InvalidInput(field="throughput", cause=f"{self.type} has no such setting", fix="use gp3")
        if self.iops and self.type in ("gp2", "st1", "sc1"):
            raise InvalidInput(field="iops", cause=f"{self.type} has no such setting", fix="use gp3")
        if not self.iops and self.type in ("io1", "io2"):
            raise InvalidInput(field="iops", cause=f"{self.type} needs it", fix="set it, or use gp3")
        return self

    def mapping(self, device: str) -> Json:
        as_large_as_its_snapshot = self.snapshot_id and "gib" not in self.model_fields_set
        settings = {
            "Encrypted": True,
            "DeleteOnTermination": True,
            "VolumeSize": None if as_large_as_its_snapshot else self.gib,
            "VolumeType": self.type,
            "Iops": self.iops,
            "Throughput": self.throughput,
            "KmsKeyId": self.kms_key_id,
            "SnapshotId": self.snapshot_id,
            "VolumeInitializationRate": self.initialization_rate,
        }
        return {
            "DeviceName": device,
            "Ebs": {key: value for key, value in settings.items() if value is not None},
        }


class MainDisk(Disk):
    """The disk that holds the kubelet's files and the containers' images."""

    LEAST_GIB = 4

    gib: int = Field(default=DEFAULT_GIB, alias="size")

    @model_validator(mode="after")
    def _can_run_a_node(self) -> Self:
        if self.type in ("st1", "sc1"):
            raise InvalidInput(field="type", cause=f"no node can run from {self.type}", fix="use gp3")
        return self


class FurtherDisk(Disk):
    device: Annotated[str, Field(pattern=r"^/dev/(sd|xvd)[a-z]{1,2}[0-9]?$")]
