"""Make the Machines of a launch, each exactly once, however often it is sent or interrupted.

A launch has two steps, and nothing is remembered outside its Machines:

1. Create the Machines, marked as unfinished. The first one fixes the plan for every sender. They cost
   nothing yet, and are not listed, so provisor cannot terminate one.
2. For each, create its bootstrap and infrastructure objects, and remove the mark.

Both steps end with the last Machine. So once that exists, or any is finished or deleted, the first step is
over for good, and a Machine that is missing has ended and is not made again. Once all have gone,
nothing tells the launch from a new one, so provisor does not send it again then.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from provisor.cloud.clusterapi import machines, manifests, names
from provisor.cloud.clusterapi.bodies import annotations_of, is_deleted, labels_of, name_of
from provisor.cloud.clusterapi.management import Management
from provisor.cloud.clusterapi.offers import Market, at_maximum
from provisor.cloud.provider import CloudError
from provisor.kube import AlreadyExists, Body, Forbidden, Invalid, NotFound
from provisor.model.catalog import Scope
from provisor.model.instances import Failure, FailureKind, LaunchRequest, LaunchResult

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8
# The catalog shows these causes for as long as they last, so they need be hidden only until it is read.
_PASSING_SECONDS = 10.0
_QUOTED_VALUE = re.compile(r"((?:Invalid|Duplicate|Unsupported) value): .*", re.DOTALL)


class Launcher:
    def __init__(self, management: Management, read_market: Callable[[], Market]) -> None:
        self._management, self._client, self._read_market = management, management.client, read_market
        # Held from the count until the new Machines exist, or two launches could together pass a max-size.
        self._counting = threading.Lock()

    def launch(self, request: LaunchRequest) -> LaunchResult:
        """Raises a ProvisorError if the outcome is not known."""
        failures: list[Failure] = []
        with self._counting:
            made = self._made(request)
            if made and all(machines.is_finished(each) or is_deleted(each) for each in made):
                return _result(made, failures)
            market = self._read_market()
            if made and market.hold:
                raise CloudError(Failure(FailureKind.UNKNOWN, market.hold.code, market.hold.message))
            try:
                made = self._create(request, market, made, failures)
            except _Refusal as refusal:
                return self._give_up(request, [*failures, refusal.failure])
        try:
            made = _ending_with_last(lambda each: self._finish(each, request, market), made)
        except _Refusal as refusal:
            return self._give_up(request, [*failures, refusal.failure])
        return _result(made, failures)

    def _made(self, request: LaunchRequest) -> list[Body]:
        listed = self._management.machines(manifests.launch_label(request.id))
        ours = (each for each in listed if machines.is_ours(each, self._management.cluster_name))
        return sorted(ours, key=_index)

    def _create(
        self, request: LaunchRequest, market: Market, made: list[Body], failures: list[Failure]
    ) -> list[Body]:
        def create(index: int) -> Body:
            name = manifests.machine_name(
                self._management.cluster_name, manifests.launch_label(request.id), index
            )
            if (offer := market.offers.get(plan[index])) is None:
                raise _Refusal(_withdrawn(market, plan[index]))
            try:
                return self._client.create(
                    names.MACHINE, manifests.machine(name, offer, request, _write_plan(plan))
                )
            except AlreadyExists:
                return self._client.get(names.MACHINE, name, self._management.namespace)
            except (Forbidden, Invalid) as error:
                raise _Refusal(_refused(error, plan[index])) from None

        if not made:
            if not (plan := _plan(request, market, failures)):
                return []
            made = [create(0)]
        if any(machines.is_finished(each) or is_deleted(each) for each in made):
            return made
        plan = _read_plan(annotations_of(made[0])[names.UNFINISHED])
        if _index(made[-1]) == len(plan) - 1:
            return made
        missing = sorted(set(range(len(plan))) - set(map(_index, made)))
        return sorted([*made, *_ending_with_last(create, missing)], key=_index)

    def _finish(self, machine: Body, request: LaunchRequest, market: Market) -> Body:
        if machines.is_finished(machine) or is_deleted(machine):
            return machine
        name = labels_of(machine)[names.DEPLOYMENT]
        if (offer := market.offers.get(name)) is None:
            raise _Refusal(_withdrawn(market, name))
        if offer.kind.image != annotations_of(machine).get(names.IMAGE):
            message = f"{offer.title} got another template during the launch"
            raise _Refusal(
                Failure(FailureKind.CONFIG, "TemplateChanged", message, Scope(name), retry_after=1.0)
            )
        for kind, body in manifests.parts(machine, offer, request):
            try:
                with suppress(AlreadyExists):
                    self._client.create(kind, body)
            except (Forbidden, Invalid) as error:
                raise _Refusal(_refused(error, name)) from None
        return machines.mark_finished(self._client, machine)

    def _give_up(self, request: LaunchRequest, failures: list[Failure]) -> LaunchResult:
        """Keep what is finished, which may run already. The last Machine again goes last."""
        made = self._made(request)
        for machine in made:
            if not machines.is_finished(machine):
                with suppress(NotFound):
                    machines.remove(self._client, machine)
        return _result(made, failures)


class _Refusal(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _plan(request: LaunchRequest, market: Market, failures: list[Failure]) -> list[str]:
    """A MachineDeployment for each Machine, best first. Says in `failures` why each gave no more."""
    plan: list[str] = []
    for choice in request.choices:
        name, wanted = choice.instance_type, request.count - len(plan)
        offer = market.offers.get(name)
        if not wanted:
            break
        if offer is None or not offer.kind.offering(choice.zone, choice.capacity_type):
            failures.append(_withdrawn(market, name))
        elif offer.hold:
            failures.append(_passing(FailureKind.CONFIG, offer.hold.code, offer.hold.message, name))
        else:
            left = wanted if offer.offering.remaining is None else offer.offering.remaining - plan.count(name)
            plan += [name] * min(wanted, left)
            if left < wanted:
                failures.append(_passing(FailureKind.CAPACITY, "MaxSizeReached", at_maximum(offer), name))
    return plan if len(plan) >= request.min_count else []


def _refused(error: Exception, name: str) -> Failure:
    """A refusal may quote a whole file or user of a template, and goes into events and logs."""
    message = _QUOTED_VALUE.sub(r"\1 (not shown; it may hold a secret)", str(error))
    return Failure(FailureKind.CONFIG, "Refused", message, Scope(name))


def _withdrawn(market: Market, name: str) -> Failure:
    message = market.left_out.get(name, f"MachineDeployment {name} is no longer offered as it was")
    return _passing(FailureKind.CONFIG, "NotOffered", message, name)


def _passing(kind: FailureKind, code: str, message: str, name: str) -> Failure:
    return Failure(kind, code, message, Scope(name), retry_after=_PASSING_SECONDS)


def _write_plan(plan: list[str]) -> str:
    return ",".join(f"{name}={count}" for name, count in Counter(plan).items())


def _read_plan(text: str) -> list[str]:
    entries = (each.partition("=") for each in text.split(","))
    return [name for name, _, count in entries for _ in range(int(count))]


def _index(machine: Body) -> int:
    return int(name_of(machine).rpartition("-")[2])


def _result(made: list[Body], failures: list[Failure]) -> LaunchResult:
    return LaunchResult(
        tuple(machines.instance_of(e) for e in made if machines.is_finished(e)), tuple(failures)
    )


def _ending_with_last(step: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The first alone, so that a refusal comes once; the last only when all the others have succeeded."""
    done = list(map(step, items[:1]))
    with ThreadPoolExecutor(_THREADS) as pool:
        done += pool.map(step, items[1:-1])
    return [*done, *map(step, items[1:][-1:])]
