"""Make one launch one fleet, however often it is asked for and by whichever process.

The client token comes from the launch id, so EC2 answers a repeat with the first call's result. If the
image or the subnets changed across a restart, EC2 refuses the repeat, and the instances are found by tag.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from provisor.cloud.ec2 import errors, pools
from provisor.cloud.ec2.aws import Aws, Json
from provisor.cloud.ec2.fleet import ACTION, Fleet, plan_fleet
from provisor.cloud.ec2.instances import VISIBILITY, Instances
from provisor.cloud.ec2.market import MarketReader
from provisor.cloud.ec2.pacing import Pacer
from provisor.cloud.ec2.placement import GangGroups
from provisor.cloud.ec2.pools import Pool
from provisor.cloud.ec2.site import SiteReader
from provisor.cloud.ec2.spec import read_spec
from provisor.cloud.ec2.subnets import Addresses
from provisor.cloud.ec2.templates import Templates
from provisor.cloud.provider import Clock, CloudError
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.errors import InvalidInput
from provisor.model.instances import Failure, FailureKind, Instance, LaunchRequest, LaunchResult
from provisor.model.provisioners import Provisioner
from provisor.model.template import Template

# Longer than the minute between checks, so that the Ready condition shows it before the next try.
REFUSAL_SECONDS = 90.0
_ATTEMPT_KEPT = 900.0


@dataclass
class _Attempt:
    asked_at: float
    lock: threading.Lock = field(default_factory=threading.Lock)
    fleet: Fleet | None = None  # fixed before the first call, so that a repeat is the same call
    in_doubt: bool = False  # a call may have started instances
    looked_up: bool = False  # a listing has shown what an earlier process started


class Launcher:
    def __init__(
        self,
        aws: Aws,
        clock: Clock,
        market: MarketReader,
        sites: SiteReader,
        templates: Templates,
        instances: Instances,
        addresses: Addresses,
        gang_groups: GangGroups,
    ) -> None:
        self._aws, self._clock, self._market, self._sites = aws, clock, market, sites
        self._templates, self._instances = templates, instances
        self._addresses, self._gang_groups, self._pacer = addresses, gang_groups, Pacer(clock)
        self._lock = threading.Lock()
        self._attempts: dict[str, _Attempt] = {}
        self._refusals: dict[str, tuple[Template, Failure, float]] = {}

    def refusal(self, provisioner: Provisioner) -> Failure | None:
        """Why EC2 lately turned down a launch with these settings, if no offering would have done."""
        template, failure, until = self._refusals.get(provisioner.name, (None, None, 0.0))
        return failure if template == provisioner.template and until > self._clock() else None

    def launch(self, request: LaunchRequest) -> LaunchResult:
        with self._lock:
            now = self._clock()
            self._attempts = {k: e for k, e in self._attempts.items() if e.asked_at + _ATTEMPT_KEPT > now}
            attempt = self._attempts.setdefault(request.id, _Attempt(now))
            attempt.asked_at = now
        with attempt.lock:
            result = self._launch(request, attempt)
        self._instances.remember(result.instances)
        if result.definite and not result.instances:
            self._addresses.claim(request.id, {})
        if result.failures and not result.instances and all(map(_blames_the_settings, result.failures)):
            until = self._clock() + REFUSAL_SECONDS
            self._refusals[request.provisioner] = request.template, result.failures[0], until
        return result

    def _launch(self, request: LaunchRequest, attempt: _Attempt) -> LaunchResult:
        found = self._started_earlier(request, attempt)
        if len(found) >= request.count:
            return LaunchResult(tuple(found))
        attempt.in_doubt |= bool(found)
        try:
            attempt.fleet = fleet = attempt.fleet or self._plan(request)
            answer = self._send(fleet, attempt)
        except InvalidInput as error:
            return self._unanswered(attempt, found, Failure(FailureKind.CONFIG, "InvalidSpec", str(error)))
        except CloudError as error:
            return self._unanswered(attempt, found, error.failure)
        try:
            started = {each.id: each for each in (*fleet.instances(answer, self._clock()), *found)}
        except LookupError as error:
            message = f"{ACTION} did not say where it started {error}; waiting for a listing to show them"
            if len(found) < sum(len(each["InstanceIds"]) for each in answer["Instances"]):
                return LaunchResult(tuple(found), (Failure(FailureKind.UNKNOWN, "Unplaced", message),))
            started = {each.id: each for each in found}
        failures = self._judge(fleet, fleet.refusals(answer)) + self._settle(fleet, started.values())
        if len(started) >= request.count:
            failures = tuple(each for each in failures if each.kind != FailureKind.CONFIG)
        return LaunchResult(tuple(started.values()), failures)

    def _started_earlier(self, request: LaunchRequest, attempt: _Attempt) -> list[Instance]:
        """While a zone is down no listing succeeds, and the client token alone keeps a repeat harmless."""
        if self._instances.failing and not attempt.in_doubt:
            return []
        try:
            found = self._instances.all(request.id)
        except CloudError:
            return []
        attempt.looked_up = True
        return found

    def _settle(self, fleet: Fleet, started: Collection[Instance]) -> tuple[Failure, ...]:
        """Claim addresses where the instances landed. Says why, if fewer than were wanted were asked for."""
        request, selection = fleet.request, fleet.selection
        subnets = {pool.scope.zone: pool.subnet for pool in selection.pools}
        taken = Counter(subnets[each.zone] for each in started if each.zone in subnets)
        self._addresses.claim(
            request.id, {subnet: count * selection.addresses for subnet, count in taken.items()}
        )
        if selection.count == request.count:
            return ()
        return (pools.out_of_addresses(request, selection.addresses, avoided=bool(started)),)

    def _plan(self, request: LaunchRequest) -> Fleet:
        site = self._sites.read(read_spec(request.template.provider))
        shapes, uid = self._market.shapes(), self._instances.cluster_uid()
        own_spot = any(scope.capacity_type == keys.SPOT for scope in self._market.own_prices())
        with self._addresses.lock:
            selection = pools.select(request, site, shapes, self._addresses)
            self._addresses.claim(
                request.id, {selection.pools[0].subnet: selection.count * selection.addresses}
            )
        return plan_fleet(request, site, selection, own_spot, uid)

    def _send(self, fleet: Fleet, attempt: _Attempt, *, again: bool = True) -> Json:
        if fleet.selection.gang_group:
            self._gang_groups.ensure(fleet.selection.gang_group, fleet.request.provisioner)
        with self._templates.using(fleet.templates):
            self._pacer.wait()
            try:
                answer = self._aws.call(ACTION, **fleet.parameters)
            except CloudError as error:
                failure = error.failure
            else:
                attempt.in_doubt |= bool(answer.get("Instances"))
                return answer
        if failure.code in errors.NO_TEMPLATE:
            self._templates.forget(fleet.templates)
            if again:
                return self._send(fleet, attempt, again=False)
            # A template that was just made can take a moment to show.
            raise CloudError(replace(failure, kind=FailureKind.UNKNOWN))
        if failure.code in errors.THROTTLED:
            self._pacer.throttled()
        elif failure.kind == FailureKind.UNKNOWN:
            attempt.in_doubt = True
        raise CloudError(failure)

    def _unanswered(self, attempt: _Attempt, found: Sequence[Instance], failure: Failure) -> LaunchResult:
        """The outcome when EC2 gave no fleet. An error now says nothing of what an earlier call started."""
        if failure.code == errors.TOKEN_REUSED:
            attempt.in_doubt = True
            if found and min(each.launched_at for each in found) + VISIBILITY < self._clock():
                return LaunchResult(tuple(found))
        if attempt.in_doubt or not attempt.looked_up or failure.kind == FailureKind.UNKNOWN:
            return LaunchResult(tuple(found), (Failure(FailureKind.UNKNOWN, failure.code, failure.message),))
        if fleet := attempt.fleet:
            # A call that fails whole does not say which pool it was about.
            refused = ((failure.code, failure.message, pool) for pool in fleet.selection.pools)
            return LaunchResult(failures=self._judge(fleet, refused))
        return LaunchResult(failures=(failure,))

    def _judge(self, fleet: Fleet, refused: Iterable[tuple[str, str, Pool]]) -> tuple[Failure, ...]:
        failures: dict[tuple[str, Scope], Failure] = {}
        for code, message, pool in refused:
            failure = errors.refusal(code, message, pool.scope)
            if code == errors.SUBNET_FULL:
                self._addresses.mark_full(pool.subnet)
                failure = replace(failure, avoided=len(fleet.site.subnets[pool.scope.zone]) > 1)
            elif code in errors.THROTTLED:
                self._pacer.throttled()
            elif code in errors.NO_TEMPLATE:
                self._templates.forget(fleet.templates)
            failures.setdefault((code, failure.scope), failure)
        return tuple(failures.values())


def _blames_the_settings(failure: Failure) -> bool:
    return errors.is_misconfiguration(failure.code, failure.message)
