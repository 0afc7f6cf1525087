"""A Provisioner's `spec.disruption`, and a Machine's `status.disruption`."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from msgspec.structs import replace
from pydantic import AfterValidator, Field, StrictBool, model_validator

from provisor.api import units
from provisor.api.schema import (
    NUMBER_OR_TEXT,
    Count,
    Duration,
    DurationOrNever,
    Money,
    Price,
    Schema,
    Time,
    coded,
    or_never,
    or_none,
)
from provisor.model.disruption import (
    Budget,
    Cause,
    Disruption,
    DisruptionPolicy,
    Schedule,
    Share,
    Step,
    Window,
)
from provisor.model.errors import InvalidInput

_DEFAULT = DisruptionPolicy()
_NODES = r"^([0-9]{1,9}|([0-9]{1,2}|100)%)$"
_SAVING = r"^([0-9]{1,9}|([0-9]{1,2}(\.[0-9]{1,6})?|100)%|[0-9]{0,9}\.[0-9]{1,9})$"
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_LONGEST = 366 * 86_400


def _read_share(value: object, pattern: str, fix: str) -> Share:
    text = units.write_money(value) if type(value) is float else str(value)
    if not re.fullmatch(pattern, text):
        raise InvalidInput(cause=f"{units.quoted(value)} is not an amount or a percentage", fix=fix)
    return Share(float(text.removesuffix("%")), text.endswith("%"))


def read_saving(value: object) -> Share:
    return _read_share(
        value, _SAVING, "write a share of the nodes' price, like 5%, or a sum per hour, like 0.05"
    )


def _read_nodes(value: object) -> Share:
    return _read_share(value, _NODES, "write a whole number of nodes, like 3, or from 0% to 100%")


def _write_share(share: Share) -> str:
    return units.write_money(float(share.amount)) + "%" * share.percent


def _check_cron(text: str) -> str:
    cron = _NICKNAMES.get(text.strip(), text)
    try:
        if len(cron.split()) != 5:
            raise CronSimError("it does not have five fields")
        next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        raise InvalidInput(
            cause=f"{units.quoted(text)} is not a schedule ({str(error).lower() or 'it never comes'})",
            fix='write minute, hour, day, month and weekday, like "0 9 * * mon-fri"',
        ) from None
    return cron


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        cause = f"{units.quoted(name)} is not a time zone"
        raise InvalidInput(cause=cause, fix="use a name like Europe/Berlin or UTC") from None
    return name


def _check_length(seconds: float) -> float:
    if not 0 < seconds <= _LONGEST:
        cause = f"{units.write_duration(seconds)} is not a length that a schedule can have"
        raise InvalidInput(cause=cause, fix="use more than 0s and at most a year, like 8h")
    return seconds


Cron = Annotated[str, Field(max_length=256), AfterValidator(_check_cron)]
Zone = Annotated[str, Field(max_length=64), AfterValidator(_check_zone)]
Length = Annotated[Duration, AfterValidator(_check_length)]
Causes = Annotated[list[Cause], Field(max_length=16)]
Nodes = Annotated[
    Share, coded(_read_nodes, _write_share, pattern=_NODES, minimum=0, **{"x-kubernetes-int-or-string": True})
]
Saving = Annotated[Share, coded(read_saving, _write_share, pattern=_SAVING, **NUMBER_OR_TEXT)]


class BudgetSpec(Schema):
    RULES = (("has(self.schedule) == has(self.duration)", "schedule and duration go together"),)

    nodes: Nodes | None = None
    """How many nodes may be draining at once: a count, or a percentage rounded up. 10% without a rate."""
    evictions_per_hour: Annotated[int, Field(strict=True, ge=0, le=1_000_000)] | None = None
    """How many pods may be evicted in any hour. It never holds back an empty node."""
    reasons: Causes | None = None
    """The reasons that this budget limits. By default, all."""
    schedule: Cron | None = None
    """A cron expression for when the budget begins to apply. By default, it always does."""
    duration: Length | None = None
    """How long it applies after each time that `schedule` names."""
    time_zone: Zone | None = None
    """The time zone of `schedule`. By default, UTC."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.schedule is None) != (self.duration is None):
            missing = "duration" if self.schedule else "schedule"
            raise InvalidInput(
                field=missing, cause="it is missing", fix="give both schedule and duration, or neither"
            )
        return self

    def to_model(self) -> Budget:
        timed = self.schedule is not None
        schedule = (
            Schedule(self.schedule or "", self.duration or 0, self.time_zone or "UTC") if timed else None
        )
        nodes = self.nodes or (Budget().nodes if self.evictions_per_hour is None else None)
        return Budget(nodes, tuple(self.reasons or ()), schedule, self.evictions_per_hour)

    @classmethod
    def of(cls, budget: Budget) -> Self:
        schedule = budget.schedule
        return cls.model_construct(
            nodes=budget.nodes,
            evictions_per_hour=budget.evictions_per_hour,
            reasons=list(budget.causes) or None,
            schedule=schedule and schedule.cron,
            duration=schedule and schedule.duration,
            time_zone=schedule.time_zone if schedule and schedule.time_zone != "UTC" else None,
        )


class WindowSpec(Schema):
    schedule: Cron
    """A cron expression for when the window opens."""
    duration: Length
    """How long it stays open."""
    time_zone: Zone | None = None
    """The time zone of `schedule`. By default, UTC."""
    reasons: Causes | None = None
    """The reasons that must wait for a window. By default, all."""

    def to_model(self) -> Window:
        return Window(
            Schedule(self.schedule, self.duration, self.time_zone or "UTC"), tuple(self.reasons or ())
        )

    @classmethod
    def of(cls, window: Window) -> Self:
        schedule = window.schedule
        return cls.model_construct(
            schedule=schedule.cron,
            duration=schedule.duration,
            time_zone=None if schedule.time_zone == "UTC" else schedule.time_zone,
            reasons=list(window.causes) or None,
        )


class DisruptionSpec(Schema):
    """When nodes are given back."""

    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized"] = "WhenEmptyOrUnderutilized"
    """Whether pods are moved to save money, or only empty nodes go."""
    consolidate_after: DurationOrNever = or_never(_DEFAULT.consolidate_after)
    """How long no pod must have come to or left a node before it may go as empty or underutilized."""
    min_saving: Saving = _DEFAULT.min_saving
    """The least saving worth a move: a percentage of the price of the nodes that go, or a sum per hour."""
    eviction_price: Money = _DEFAULT.eviction_price
    """The sum that a move must save for each ordinary pod that it evicts. With 0, minSaving alone decides."""
    start_first: StrictBool = True
    """Start the successor of a Deployment's last replica before evicting it. If false, no saving moves it."""
    budgets: Annotated[list[BudgetSpec], Field(max_length=50)] | None = None
    """Caps on draining nodes and on evictions; the smallest wins. By default 10%, and `[]` is no cap."""
    windows: Annotated[list[WindowSpec], Field(max_length=50)] | None = None
    """If any are given, nodes go for the reasons that they name only while one is open."""
    remove_first: StrictBool | None = None
    """Drain a drifted or expired node before its replacement exists, when limits leave no room for both."""
    paused: StrictBool | None = None
    """Remove no node of this Provisioner, unless the cloud takes it or a user deletes it."""

    def to_model(self) -> DisruptionPolicy:
        return DisruptionPolicy(
            self.consolidation_policy != "WhenEmpty",
            or_none(self.consolidate_after),
            self.min_saving,
            _DEFAULT.budgets if self.budgets is None else tuple(each.to_model() for each in self.budgets),
            tuple(each.to_model() for each in self.windows or ()),
            bool(self.remove_first),
            bool(self.paused),
            self.eviction_price,
            self.start_first,
        )

    @classmethod
    def of(cls, policy: DisruptionPolicy) -> Self:
        return cls.model_construct(
            consolidation_policy="WhenEmptyOrUnderutilized" if policy.consolidate else "WhenEmpty",
            consolidate_after=or_never(policy.consolidate_after),
            min_saving=policy.min_saving,
            eviction_price=policy.eviction_price,
            start_first=policy.start_first,
            budgets=None if policy.budgets == _DEFAULT.budgets else [*map(BudgetSpec.of, policy.budgets)],
            windows=[*map(WindowSpec.of, policy.windows)] or None,
            remove_first=policy.remove_first or None,
            paused=policy.paused or None,
        )


class DisruptionStatus(Schema):
    """The Machine's part in its latest move."""

    reason: Cause
    """Why the move was made."""
    step: Step
    """Planned and Draining leave; Abandoned, Cancelled and Done stay; a Replacement was bought by a move."""
    since: Time
    """When it came to this step, or the move last made progress."""
    message: str | None = None
    """The reason in words."""
    attempts: Count | None = None
    """How many moves of this Machine were abandoned. Each makes the wait for the next longer."""
    replaced: list[str] | None = None
    """The instance type and capacity type of each node that this Machine took over from."""
    mismatch: str | None = None
    """The requirement or image that a drifted node does not match."""
    cures: list[str] | None = None
    """The mismatches of the nodes that it took over from. Having one of them itself is not drift."""
    saving: Price | None = None
    """This node's share of what the move promised to save per hour."""
    led_by: str | None = None
    """The Provisioner whose move it has joined, if that is not its own."""

    def to_model(self) -> Disruption:
        record = Disruption(
            self.reason,
            self.step,
            self.since,
            self.message or "",
            self.attempts or 0,
            tuple(self.replaced or ()),
            self.mismatch or "",
            tuple(self.cures or ()),
            self.saving or 0.0,
            self.led_by or "",
        )
        return _migrated(record) if self.cures is None and self.mismatch is None else record

    @classmethod
    def of(cls, record: Disruption) -> Self:
        return cls.model_construct(
            reason=record.cause,
            step=record.step,
            since=record.since,
            message=record.message or None,
            attempts=record.attempts or None,
            replaced=list(record.replaced) or None,
            mismatch=record.mismatch or None,
            cures=list(record.cures) or None,
            saving=record.saving or None,
            led_by=record.led_by or None,
        )


def _migrated(record: Disruption) -> Disruption:
    """Fill in the mismatches of a record from the first release, which stored them only in words."""
    rules = re.findall(r"it does not meet the requirement (.*?) of Provisioner", record.message)
    images = re.findall(r"it runs image (\S+), and new machines get ([^;\s]+)", record.message)
    found = (*(f"requirement {rule}" for rule in rules), *(f"image {had} {new}" for had, new in images))
    if found and record.leaving:
        return replace(record, mismatch=found[0])
    return replace(record, cures=found) if record.replaced else record
