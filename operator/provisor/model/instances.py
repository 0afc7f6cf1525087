"""What we ask of a cloud, and what we know of it."""

from enum import StrEnum

from provisor.model.catalog import Choice, Scope
from provisor.model.labels import Labels, Taint
from provisor.model.reasons import Reason
from provisor.model.resources import NOTHING, Resources
from provisor.model.template import Template
from provisor.model.values import EMPTY, FrozenMap, Value


class LaunchRequest(Value, frozen=True):
    """`count` like instances. Sending it again, even after a restart, starts no more of them."""

    id: str
    provisioner: str
    choices: tuple[Choice, ...]  # best first; the cloud may pick any for each instance
    count: int = 1
    min_count: int = 1  # start none unless this many can start, where the cloud can promise it
    template: Template = Template()
    labels: Labels = EMPTY  # to register with: the template's, the solver's and the Provisioner's name
    taints: tuple[Taint, ...] = ()  # to register with: the template's two kinds, and the reservation
    requests: Resources = NOTHING  # the most that the pods planned on one instance ask for, by resource
    group: str = ""  # namespace/name of the gang that the instances are for


class InstanceState(StrEnum):
    RUNNING = "Running"  # booting included
    STOPPED = "Stopped"  # still there, runs nothing, and must be terminated
    TERMINATED = "Terminated"  # shutting down included


class Instance(Value, frozen=True):
    id: str
    launch_id: str
    provisioner: str
    instance_type: str
    zone: str
    capacity_type: str
    provider_id: str  # empty until the cloud knows it, and then never changed
    launched_at: float
    state: InstanceState = InstanceState.RUNNING
    image: str = ""
    reservation: str = ""
    shutting_down: bool = False  # it is TERMINATED, and its pods may not have stopped yet
    state_reason: str = ""  # why it stopped or ended, in the cloud's words
    waits_for: Reason | None = None  # why it is no Node yet, where the cloud says
    paused: bool = False  # the cloud has been told to leave it alone, so its offering is not why it waits

    @property
    def place(self) -> tuple[str, str, str]:
        return self.instance_type, self.zone, self.capacity_type


class FailureKind(StrEnum):
    CAPACITY = "Capacity"
    QUOTA = "Quota"
    CONFIG = "Config"  # any other definite refusal
    UNKNOWN = "Unknown"  # throttled, timed out or lost: instances may exist, so send the same request again


class Failure(Value, frozen=True):
    kind: FailureKind
    code: str  # the cloud's own
    message: str = ""
    scope: Scope = Scope()  # the offerings that it is about
    avoided: bool = False  # the provider will avoid the cause by itself, so nothing need be hidden
    retry_after: float | None = None  # the cause passes by itself in about this many seconds


class LaunchResult(Value, frozen=True):
    instances: tuple[Instance, ...] = ()
    failures: tuple[Failure, ...] = ()

    @property
    def definite(self) -> bool:
        """Whether these instances are all that the request will ever start."""
        return all(failure.kind != FailureKind.UNKNOWN for failure in self.failures)


class Notice(Value, frozen=True):
    """The cloud's warning about an instance."""

    instance_id: str
    kind: str  # SpotInterruption, ScheduledChange, Stopping, Rebalance ...
    deadline: float | None = None
    advisory: bool = False  # worth an event and nothing more


class CloudView(Value, frozen=True):
    """The last complete listing, brought up to date by our own launches and terminations since."""

    instances: FrozenMap[Instance] = EMPTY  # by id
    listed_at: float | None = None  # when that listing began; None before the first, and for files
    launches: FrozenMap[LaunchResult] = EMPTY  # the latest answer to each launch that this process sent
    notices: tuple[Notice, ...] = ()
    visibility: float = 300.0  # how long a new instance may be missing from listings
    listing_failed: bool = False  # the first listing was tried, and none has succeeded yet
