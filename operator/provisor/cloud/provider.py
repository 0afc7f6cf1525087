"""What provisor asks of a cloud. A plug-in implements `Provider` and publishes a `Plugin`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from provisor.kube import Client
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.instances import Failure, Instance, LaunchRequest, LaunchResult, Notice
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.values import Value

INTERFACE = 1
Clock = Callable[[], float]


class CloudError(ProvisorError):
    """A call to the cloud failed. The message names the action and the fix."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message or failure.code)
        self.failure = failure


class Pace(Value, frozen=True):
    """Seconds between the calls that are repeated; infinity for never again."""

    listing: float = 30.0
    notices: float = 5.0
    catalog: float = 60.0
    tidy: float = 60.0
    visibility: float = 300.0  # how long a listing may lag behind a launch or a termination
    # If listings say which instances are `shutting_down`: how long that is waited for at most.
    shutdown: float = 0.0
    check: float = 60.0  # of a Provisioner that is Ready; never more often than `catalog`


@dataclass(frozen=True)
class Options:
    """What the command line says about the cloud."""

    cluster: str = ""
    region: str = ""
    catalog: Catalog | None = None
    values: Mapping[str, str] = field(default_factory=dict)  # from --provider-option
    client: Client | None = None
    read_only: bool = False  # shadow mode: only `check`, `catalog` and `instances` will be called

    def seconds(self, key: str, default: float) -> float:
        """An option that is a number of seconds."""
        try:
            number = float(self.values.get(key, default))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InvalidInput(
                field=f"--provider-option {key}",
                cause=f"{self.values[key]!r} is not a number of seconds",
                fix=f"write it as {key}={default:g}",
            )
        return number

    def switch(self, key: str) -> bool:
        """An option that is true or false, and false unless it is given."""
        value = self.values.get(key, "false").lower()
        if value not in ("true", "false"):
            cause = f"{self.values[key]!r} is neither true nor false"
            raise InvalidInput(field=f"--provider-option {key}", cause=cause, fix=f"write it as {key}=true")
        return value == "true"


class Provider(Protocol):
    """A cloud. Every method may block, and is called from several threads at once.

    An instance is ours when this provider launched it for this cluster and has not disowned it.
    No method shows or touches any other.
    """

    @property
    def pace(self) -> Pace: ...

    def check(self, provisioner: Provisioner) -> list[Reason]:
        """Why this Provisioner cannot launch anything, for its Ready condition. Does not raise."""

    def catalog(self, provisioner: Provisioner) -> Catalog:
        """What it may buy; the same object while nothing has changed. Raises a ProvisorError."""

    def launch(self, request: LaunchRequest) -> LaunchResult:
        """Start instances, at most `request.count` however often the request is sent. Does not raise."""

    def instances(self) -> list[Instance]:
        """All of ours that are not terminated, and any that lately were. Complete, or raises CloudError."""

    def terminate(self, ids: Sequence[str]) -> dict[str, Failure]:
        """Returns the ids that failed. One that is gone, or not ours, is no failure. Does not raise."""

    def notices(self) -> list[Notice]:
        """Warnings not yet acknowledged. They may repeat, or name others' instances. Raises CloudError."""

    def acknowledge(self, notices: Sequence[Notice]) -> None:
        """These have been acted on, and need not be delivered again. Raises CloudError."""

    def tidy(self) -> None:
        """Delete what launches left behind and no longer need. Raises CloudError."""

    def disown(self, ids: Sequence[str]) -> dict[str, Failure]:
        """Leave these running, but no longer ours. Returns the ids that failed. Does not raise."""

    def data_ages(self) -> dict[str, float]:
        """Seconds since each source behind the catalog was last read. Does not block."""


@dataclass(frozen=True)
class Plugin:
    """What an entry point of the group `provisor.providers` names."""

    interface: int  # the value of INTERFACE that the provider was written for
    create: Callable[[Options], Provider]
    options: Mapping[str, str] = field(default_factory=dict)  # each --provider-option key, and what it sets
