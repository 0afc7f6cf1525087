"""The fake cloud's behaviour, whichever store keeps its instances."""

import hashlib
import threading
from collections.abc import Sequence
from math import inf
from sys import maxsize
from typing import Any

from msgspec.structs import asdict, replace

from provisor.cloud.fake.faults import Faults, Stock
from provisor.cloud.fake.records import WARNING_SECONDS, Record, boot
from provisor.cloud.fake.store import MemoryStore, Store
from provisor.cloud.provider import Clock, CloudError, Pace
from provisor.model.catalog import Catalog, Choice, InstanceType, Offering, Scope
from provisor.model.instances import (
    Failure,
    FailureKind,
    Instance,
    InstanceState,
    LaunchRequest,
    LaunchResult,
    Notice,
)
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason

PACE = Pace(listing=10.0, notices=3.0, catalog=5.0, tidy=60.0, visibility=30.0)
REMEMBERED_SECONDS = 300.0  # a terminated instance is still listed, and still answers for its launch
ADVISORY = "Rebalance"
_THROTTLED = Failure(FailureKind.UNKNOWN, "Throttled", "the fake cloud was told to fail this call")
_LOST = Failure(FailureKind.UNKNOWN, "Timeout", "the fake cloud was told to lose this reply")


class FakeCloud:
    """A Provider that sells a catalog, charges nothing, and fails on request."""

    def __init__(
        self,
        catalog: Catalog,
        clock: Clock,
        *,
        store: Store | None = None,
        faults: Faults | None = None,
        pace: Pace = PACE,
        boot_seconds: float = 0.0,
        read_only: bool = False,
    ) -> None:
        self.pace = pace
        self.launch_calls = 0
        self._clock, self._store, self._boot_seconds = clock, store or MemoryStore(), boot_seconds
        self._read_only = self._published = read_only
        self._lock = threading.RLock()
        self._given = self._catalog = catalog = _counted(catalog)
        self._image = ""
        self._types = {kind.name: kind for kind in catalog.types}
        if faults:
            self.set_faults(**asdict(faults))

    def check(self, provisioner: Provisioner) -> list[Reason]:
        # `spec.provider` is for a real cloud. Accepting it lets a user try real Provisioners unedited.
        return []

    def set_catalog(self, catalog: Catalog) -> None:
        """Sell from another catalog from now on, as after a change of prices."""
        with self._lock:
            self._given = self._catalog = catalog = _counted(catalog)
            self._types, self._image = {kind.name: kind for kind in catalog.types}, ""

    def catalog(self, provisioner: Provisioner) -> Catalog:
        with self._lock:
            self._use_image(self.faults.image)
            if not self._published:
                self._store.publish(self._given)
                self._published = True
            return self._catalog

    def launch(self, request: LaunchRequest) -> LaunchResult:
        with self._lock:
            self.launch_calls += 1
            try:
                faults = self.faults
                if self._strikes(faults, "throttle"):
                    return LaunchResult(failures=(_THROTTLED,))
                result = self._repeat(request) or self._start(request, faults)
                return LaunchResult(failures=(_LOST,)) if self._strikes(faults, "lose_replies") else result
            except CloudError as error:
                return LaunchResult(failures=(error.failure,))

    def instances(self) -> list[Instance]:
        with self._lock:
            if self._strikes(self.faults, "fail_listings"):
                raise CloudError(_THROTTLED)
            records, now = self._store.all(), self._clock()
        return [each.instance(now) for each in records if each.provisioner and each.visible_at <= now]

    def terminate(self, ids: Sequence[str]) -> dict[str, Failure]:
        with self._lock:
            try:
                if self._strikes(self.faults, "fail_terminations"):
                    raise CloudError(_THROTTLED)
            except CloudError as error:
                return dict.fromkeys(ids, error.failure)
            return self._change_ours(ids, state=InstanceState.TERMINATED, ended_at=self._clock())

    def disown(self, ids: Sequence[str]) -> dict[str, Failure]:
        with self._lock:
            return self._change_ours(ids, provisioner="")

    def notices(self) -> list[Notice]:
        with self._lock:
            warned = [
                each
                for each in self._store.warned()
                if each.provisioner and not each.acknowledged and each.notice_at <= self._clock()
            ]
            return [
                Notice(each.id, each.notice, self._deadline(each), each.notice == ADVISORY) for each in warned
            ]

    def acknowledge(self, notices: Sequence[Notice]) -> None:
        with self._lock:
            for notice in notices:
                record = self._store.get(notice.instance_id)
                if record and record.notice == notice.kind:
                    # Only an advisory notice can be followed by another.
                    done = {"notice": ""} if notice.advisory else {"acknowledged": True}
                    self._store.change(record.id, **done)

    def tidy(self) -> None:
        with self._lock:
            records, horizon = self._store.all(), self._clock() - REMEMBERED_SECONDS
            # A launch is forgotten whole, or repeating it would start its missing instances again.
            remembered = {each.launch_id for each in records if not _ended_by(each, horizon)}
            for record in reversed(records):
                if record.launch_id not in remembered:
                    self._store.remove(record.id)

    def data_ages(self) -> dict[str, float]:
        return {}

    @property
    def faults(self) -> Faults:
        faults = self._store.faults()
        if faults.visibility_seconds > self.pace.visibility:
            self.pace = replace(self.pace, visibility=faults.visibility_seconds)
        return faults

    def set_faults(self, **fields: Any) -> None:
        """Change some fields of `Faults`, and keep the rest."""
        with self._lock:
            self._store.set_faults(**fields)

    def records(self) -> list[Record]:
        """The truth, with the instances that a listing would miss."""
        with self._lock:
            return self._store.all()

    def record(self, instance_id: str) -> Record | None:
        return self._store.get(instance_id)

    def interrupt(
        self, instance_id: str, kind: str = "SpotInterruption", seconds: float = WARNING_SECONDS
    ) -> None:
        """Send a notice and, unless it is advisory, take the instance back after `seconds`."""
        deadline = {} if kind == ADVISORY else {"reclaim_at": self._clock() + seconds}
        with self._lock:
            self._store.change(instance_id, notice=kind, notice_at=0.0, acknowledged=False, **deadline)

    def break_node(self, instance_id: str, broken: bool = True) -> None:
        with self._lock:
            self._store.change(instance_id, not_ready=broken)

    def stop(self, instance_id: str) -> None:
        with self._lock:
            self._change_ours([instance_id], state=InstanceState.STOPPED)

    def _strikes(self, faults: Faults, name: str) -> bool:
        left: int = getattr(faults, name)
        if left and not self._read_only:
            self._store.set_faults(**{name: left - 1})
        return left > 0

    def _use_image(self, image: str) -> None:
        if image != self._image:
            types = tuple(replace(kind, image=image or kind.image) for kind in self._given.types)
            self._image, self._catalog = image, replace(self._given, types=types)
            self._types = {kind.name: kind for kind in types}

    def _deadline(self, record: Record) -> float | None:
        """A notice that was set with kubectl has none until it is first read."""
        if record.reclaim_at is not None or record.notice == ADVISORY:
            return record.reclaim_at
        deadline = self._clock() + WARNING_SECONDS
        self._store.change(record.id, reclaim_at=deadline)
        return deadline

    def _change_ours(self, ids: Sequence[str], **fields: Any) -> dict[str, Failure]:
        failed = {}
        for name in ids:
            try:
                record = self._store.get(name)
                if (
                    record
                    and record.provisioner
                    and record.state_at(self._clock()) != InstanceState.TERMINATED
                ):
                    self._store.change(name, **fields)
            except CloudError as error:
                failed[name] = error.failure
        return failed

    def _repeat(self, request: LaunchRequest) -> LaunchResult | None:
        """The earlier answer. Its first instance is the proof of a launch, and says how many it started."""
        first = self._store.get(_name(request, 0))
        if first is None:
            return None
        names = [_name(request, index) for index in range(first.started)]
        records = [self._store.get(name) for name in names]
        # The caller died while they were being stored.
        fresh = replace(first, state=InstanceState.RUNNING, ended_at=None, reclaim_at=None, registered=False)
        missing = [replace(fresh, id=name) for name, found in zip(names, records, strict=True) if not found]
        self._store.add(missing)
        now = self._clock()
        return LaunchResult(
            tuple(each.instance(now) for each in [*records, *missing] if each), first.failures
        )

    def _start(self, request: LaunchRequest, faults: Faults) -> LaunchResult:
        if faults.refuse:
            return LaunchResult(failures=(Failure(FailureKind.CONFIG, "Refused", faults.refuse),))
        self._use_image(faults.image)
        picks, failures = self._pick(request, faults.stock)
        if len(picks) < request.min_count:
            return LaunchResult(failures=failures)
        if faults.boot_seconds is None:
            faults = replace(faults, boot_seconds=self._boot_seconds)
        now, records = self._clock(), []
        for index, (kind, offering) in enumerate(picks):
            record = boot(_name(request, index), request, kind, offering, faults, now)
            ready_at = None if index < faults.never_register else record.ready_at
            records.append(replace(record, ready_at=ready_at, started=len(picks), failures=failures))
        if faults.never_register:
            self._store.set_faults(never_register=max(0, faults.never_register - len(picks)))
        self._store.add(records)
        return LaunchResult(tuple(record.instance(now) for record in records), failures)

    def _pick(
        self, request: LaunchRequest, stock: Sequence[Stock]
    ) -> tuple[list[tuple[InstanceType, Offering]], tuple[Failure, ...]]:
        """Fill the request from its best choices, and say why each that was tried gave no more."""
        left = self._left(stock)
        picks: list[tuple[InstanceType, Offering]] = []
        failures = []
        for choice in request.choices:
            place = choice.instance_type, choice.zone, choice.capacity_type
            caps = [cap for cap in left if cap.scope.covers(*place)]
            offering = self._offering(choice)
            if offering:
                wanted = min(request.count - len(picks), self._unsold(choice, offering))
                count = max(0, min([wanted, *(left[cap] for cap in caps)]))
                picks += [(self._types[choice.instance_type], offering)] * count
                left |= {cap: left[cap] - count for cap in caps}
            if len(picks) == request.count:
                break
            failures.append(_shortage(Scope(*place), [cap for cap in caps if left[cap] <= 0]))
        return picks, tuple(dict.fromkeys(failures))

    def _left(self, stock: Sequence[Stock]) -> dict[Stock, int]:
        now = self._clock()
        live = [e for e in self._store.all() if e.state_at(now) != InstanceState.TERMINATED] if stock else []
        return {
            cap: cap.limit - sum(cap.scope.covers(e.instance_type, e.zone, e.capacity_type) for e in live)
            for cap in stock
        }

    def _offering(self, choice: Choice) -> Offering | None:
        found = self._given.offering(choice)
        on_sale = (
            found and found.available and (found.starts_at or 0) <= self._clock() < (found.ends_at or inf)
        )
        return found if on_sale else None

    def _unsold(self, choice: Choice, offering: Offering) -> int:
        if offering.total is None:
            return maxsize
        instances = (each.instance(self._clock()) for each in self._store.all())
        return offering.total - sum(
            (each.place, each.reservation) == (choice.place, offering.reservation)
            for each in instances
            if each.state != InstanceState.TERMINATED
        )


def _counted(catalog: Catalog) -> Catalog:
    """A catalog that is never read again: what remains at the start is the most that can ever run at once."""

    def counted(each: Offering) -> Offering:
        return replace(each, total=each.remaining) if each.remaining is not None else each

    if all(each.remaining is None for kind in catalog.types for each in kind.offerings):
        return catalog
    types = (replace(kind, offerings=tuple(map(counted, kind.offerings))) for kind in catalog.types)
    return replace(catalog, types=tuple(types))


def _name(request: LaunchRequest, index: int) -> str:
    return f"fake-{hashlib.sha256(request.id.encode()).hexdigest()[:12]}-{index}"


def _ended_by(record: Record, time: float) -> bool:
    return record.state_at(time) == InstanceState.TERMINATED and (record.ended_at or time) <= time


def _shortage(tried: Scope, spent: Sequence[Stock]) -> Failure:
    for cap in spent:
        if cap.quota:
            return Failure(
                FailureKind.QUOTA, "QuotaExceeded", f"the quota of {cap.limit} is used up", cap.scope
            )
    message = f"no {tried.capacity_type} {tried.instance_type} is left in {tried.zone}"
    return Failure(FailureKind.CAPACITY, "InsufficientCapacity", message, tried)
