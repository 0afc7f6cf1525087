"""Capacity Reservations and Capacity Blocks, as offerings of price 0 that come in a number. Pure."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from provisor.api.units import write_time
from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.spec import FIELD, ReservationTerm
from provisor.model import keys
from provisor.model.catalog import Offering
from provisor.model.labels import Labels
from provisor.model.values import FrozenMap, Value

BLOCK = "capacity-block"
_COMING = ("scheduled", "pending", "payment-pending", "assessing", "delayed")
# EC2 begins to terminate a block's instances this long before its end.
_BLOCK_LEAD_SECONDS, _ULTRASERVER_LEAD_SECONDS = 1800.0, 3600.0
_ULTRASERVERS = ("p6e-", "trn2u.", "u-p6e-")


class Reservation(Value, frozen=True):
    id: str
    instance_type: str
    zone: str
    state: str
    total: int
    available: int
    starts_at: float | None
    ends_at: float | None
    block: bool
    interruptible: bool
    placement_group: str  # the name of the one that it is in
    unusable: str  # why our nodes cannot run in it
    owner: str
    match: str
    tags: Labels

    def offering(self, zone_labels: Labels, *, open: bool) -> Offering:
        labels = {
            f"{keys.RESERVATION_LABELS}id": self.id,
            f"{keys.RESERVATION_LABELS}type": BLOCK if self.block else "default",
            f"{keys.RESERVATION_LABELS}interruptible": str(self.interruptible).lower(),
        }
        lead = (
            _ULTRASERVER_LEAD_SECONDS if self.instance_type.startswith(_ULTRASERVERS) else _BLOCK_LEAD_SECONDS
        )
        return Offering(
            self.zone,
            keys.RESERVED_CAPACITY,
            available=open and self.state == "active",
            labels=FrozenMap(zone_labels | labels),
            remaining=self.available,
            reservation=self.id,
            total=self.total,
            starts_at=None if self.state == "active" else self.starts_at,
            ends_at=self.ends_at and self.ends_at - lead * self.block,
            reclaims=self.block or self.interruptible,
        )


def read_reservation(found: Json) -> Reservation:
    platform, tenancy = found.get("InstancePlatform", "Linux/UNIX"), found.get("Tenancy", "default")
    faults = {
        f"it is for {platform}": platform != "Linux/UNIX",
        f"its tenancy is {tenancy}": tenancy != "default",
        "it is on an Outpost": found.get("OutpostArn"),
    }
    start, end = (found[key].timestamp() if found.get(key) else None for key in ("StartDate", "EndDate"))
    return Reservation(
        found["CapacityReservationId"],
        found["InstanceType"],
        found["AvailabilityZone"],
        found["State"],
        found.get("TotalInstanceCount", 0),
        found.get("AvailableInstanceCount", 0),
        start,
        end,
        found.get("ReservationType") == BLOCK,
        found.get("Interruptible", False),
        found.get("PlacementGroupArn", "").partition("/")[2],
        next((fault for fault, holds in faults.items() if holds), ""),
        found.get("OwnerId", ""),
        found.get("InstanceMatchCriteria", ""),
        FrozenMap(tags.read(found)),
    )


def select(
    terms: Sequence[ReservationTerm], found: Sequence[Reservation], zones: Mapping[str, object]
) -> tuple[tuple[Reservation, ...], list[str]]:
    """Those that can be used, now or later, and what the user should know of the others."""
    chosen, remarks = {}, []
    for index, term in enumerate(terms):
        matching, field = [each for each in found if _matches(term, each)], f"{FIELD}.reservations[{index}]"
        current = [each for each in matching if each.state in ("active", *_COMING)]
        for each in current:
            if each.unusable or each.zone not in zones:
                why = each.unusable or f"no selected subnet is in {each.zone}"
                remarks.append(f"{field}: {each.id} is not used, as {why}; correct that, or leave it out")
                continue
            chosen[each.id] = each
            if each.state != "active":
                when = f" and starts at {write_time(int(each.starts_at))}" if each.starts_at else ""
                remarks.append(f"{field}: {each.id} is {each.state}{when}; pods that need it wait")
        if matching and not current:
            remarks.append(f"{field}: {matching[0].id} is {matching[0].state}; remove it, or name another")
        elif not matching:
            remarks.append(f"{field}: it selects no reservation; correct or remove it, or check --region")
    return tuple(chosen[key] for key in sorted(chosen)), remarks


def _matches(term: ReservationTerm, reservation: Reservation) -> bool:
    return (
        term.id in (None, reservation.id)
        and term.owner in (None, reservation.owner)
        and term.match in (None, reservation.match)
        and all(
            key in reservation.tags and fnmatchcase(reservation.tags[key], value.replace("[", "[[]"))
            for key, value in (term.tags or {}).items()
        )
    )
