"""The tests that every provider must pass.

Subclass `ProviderSuite` in a pytest module, under a name that starts with `Test`, and define a
fixture `rig` that returns a `Rig` around an empty stand-in for the cloud. A rig whose cloud cannot
do all that EC2 does also has an attribute `traits`, a `Traits` that says so.
"""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

from provisor.cloud.provider import CloudError, Provider
from provisor.model import keys
from provisor.model.catalog import Choice, Offering
from provisor.model.instances import FailureKind, Instance, InstanceState, LaunchRequest, LaunchResult
from provisor.model.labels import Taint
from provisor.model.provisioners import Provisioner
from provisor.model.values import FrozenMap

_PATIENCE_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Where a provider promises less. Each changes what is tested, and skips nothing."""

    no_notices: bool = False  # `notices` is always empty, and the rig needs no `interrupt`
    no_atomic_launch: bool = False  # a launch may start fewer than its `min_count`
    late_provider_id: bool = False  # it may be empty at first; `running` is called while it is waited for
    shortage_as_timeout: bool = False  # beyond the stock, a launch gives instances that never run


class Rig(Protocol):
    """Makes the cloud misbehave, and sees the truth behind it."""

    @property
    def provisioner(self) -> Provisioner:
        """One that can launch."""

    def start(self) -> Provider:
        """A provider that remembers nothing, as after a restart. All of them share one cloud."""

    def running(self) -> set[str]:
        """The ids of all instances that are not terminated, whoever owns them and whether listed or not."""

    def add_foreign_instances(self) -> set[str]:
        """Start instances that are as like ours as can be without being ours."""

    def limit_stock(self, count: int) -> None:
        """Let only this many more instances start."""

    def lose_replies(self, lost: bool) -> None:
        """While set, a launch takes effect and its caller sees a timeout."""

    def throttle(self, throttled: bool) -> None:
        """While set, launches, listings and terminations are turned away."""

    def hide_new_instances(self, hidden: bool) -> None:
        """While set, listings miss the instances started since it was set."""

    def interrupt(self, instance_id: str) -> None:
        """Warn that the instance is about to be taken back."""


def launch_request(rig: Rig, count: int, min_count: int = 1) -> LaunchRequest:
    """A new request for the three cheapest offerings that share a capacity type, reserved ones aside."""
    provisioner = rig.provisioner
    choices = sorted(
        (
            Choice(kind.name, offering.zone, offering.capacity_type, offering.price, offering.reservation)
            for kind in rig.start().catalog(provisioner).types
            for offering in kind.offerings
            if offering.available and offering.capacity_type != keys.RESERVED_CAPACITY
        ),
        key=lambda choice: choice.price,
    )
    alike = tuple(choice for choice in choices if choice.capacity_type == choices[0].capacity_type)[:3]
    labels, taints = FrozenMap({keys.PROVISIONER: provisioner.name}), (Taint(keys.RESERVED),)
    return LaunchRequest(
        uuid.uuid4().hex, provisioner.name, alike, count, min_count, provisioner.template, labels, taints
    )


def _is_priced(offering: Offering) -> bool:
    """Only what is paid for already may be free, or a missing price would look like a bargain."""
    return offering.price > 0 or (offering.price == 0 and offering.capacity_type == keys.RESERVED_CAPACITY)


def _ids(result: LaunchResult) -> set[str]:
    return {instance.id for instance in result.instances}


def _listed(provider: Provider) -> set[str]:
    return {each.id for each in provider.instances() if each.state != InstanceState.TERMINATED}


def _traits(rig: Rig) -> Traits:
    return getattr(rig, "traits", Traits())


def _with_provider_ids(rig: Rig) -> dict[str, Instance]:
    """A listing, once every instance that runs has its provider id."""
    provider, deadline = rig.start(), time.monotonic() + _PATIENCE_SECONDS
    while True:
        running, listed = rig.running(), {each.id: each for each in provider.instances()}
        unnamed = [each.id for each in listed.values() if each.id in running and not each.provider_id]
        if not unnamed or not _traits(rig).late_provider_id:
            return listed
        assert time.monotonic() < deadline, f"{unnamed} never got a provider id"
        time.sleep(0.1)


def _check_silent_shortage(rig: Rig, request: LaunchRequest, result: LaunchResult, stock: int) -> None:
    """Those that never run are listed all the same. Once they are given up, no later stock starts them."""
    provider, running = rig.start(), rig.running()
    assert result.definite and len(result.instances) == request.count and _listed(provider) == _ids(result)
    assert len(running) == stock and running < _ids(result)
    assert _ids(provider.launch(request)) == _ids(result)
    assert provider.terminate(sorted(_ids(result) - running)) == {}
    rig.limit_stock(10)
    rig.start().launch(request)
    assert rig.running() == running == _listed(rig.start())


class ProviderSuite:
    def test_the_catalog_is_priced_and_stays_the_same_object(self, rig: Rig) -> None:
        provider = rig.start()
        assert provider.check(rig.provisioner) == []
        catalog = provider.catalog(rig.provisioner)
        assert catalog.types
        for kind in catalog.types:
            assert kind.offerings and all(map(_is_priced, kind.offerings)), kind.name
            assert kind.allocatable and not kind.allocatable.beyond(kind.capacity), kind.name
        assert provider.catalog(rig.provisioner) is catalog

    def test_a_launch_starts_what_was_asked_and_the_listing_agrees(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 3)
        result = provider.launch(request)
        assert result.definite and len(result.instances) == 3 and _ids(result) == rig.running()
        places = {(each.instance_type, each.zone, each.capacity_type) for each in request.choices}
        listed = _with_provider_ids(rig)
        assert len({listed[each].provider_id for each in _ids(result)}) == 3
        for started in result.instances:
            provider_id = listed[started.id].provider_id
            assert started.provider_id == provider_id or (
                _traits(rig).late_provider_id and not started.provider_id
            )
            for each in (started, listed[started.id]):
                assert (each.launch_id, each.provisioner) == (request.id, request.provisioner)
                assert (each.instance_type, each.zone, each.capacity_type) in places
                assert each.image == started.image
                assert each.state == InstanceState.RUNNING

    def test_a_repeated_launch_starts_nothing_more(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 2)
        with ThreadPoolExecutor(3) as pool:
            at_once = list(pool.map(provider.launch, [request] * 3))
        assert len(rig.running()) == 2 and all(_ids(result) <= rig.running() for result in at_once)
        for sender in (provider, rig.start()):
            again = sender.launch(request)
            assert again.definite and _ids(again) == rig.running() and len(again.instances) == 2

    def test_a_repeat_does_not_replace_what_has_ended(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 2)
        first, second = sorted(_ids(provider.launch(request)))
        assert provider.terminate([first]) == {}
        provider.tidy()
        rig.start().launch(request)
        assert rig.running() == {second}

    def test_a_crash_after_the_launch_loses_and_doubles_nothing(self, rig: Rig) -> None:
        request = launch_request(rig, 2)
        rig.lose_replies(True)
        assert not rig.start().launch(request).definite
        rig.lose_replies(False)
        started = rig.running()
        result = rig.start().launch(request)
        assert result.definite and len(started) == 2 and _ids(result) == started == rig.running()

    def test_a_partial_result_has_both_instances_and_causes(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 5)
        rig.limit_stock(2)
        result, best = provider.launch(request), request.choices[0]
        if _traits(rig).shortage_as_timeout:
            _check_silent_shortage(rig, request, result, 2)
            return
        assert result.definite and _ids(result) == rig.running() and len(result.instances) == 2
        assert any(
            failure.kind == FailureKind.CAPACITY
            and failure.scope.covers(best.instance_type, best.zone, best.capacity_type)
            for failure in result.failures
        )
        # The Machines that went without are gone, so more stock must not make a repeat start more.
        rig.limit_stock(10)
        assert _ids(rig.start().launch(request)) == _ids(result) == rig.running()

    def test_a_launch_below_its_minimum_starts_nothing(self, rig: Rig) -> None:
        rig.limit_stock(2)
        provider, request = rig.start(), launch_request(rig, 4, min_count=4)
        result = provider.launch(request)
        if _traits(rig).shortage_as_timeout:
            _check_silent_shortage(rig, request, result, 2)
        elif _traits(rig).no_atomic_launch:
            # provisor gives them back, so it must be told of each.
            assert result.definite and result.failures and _ids(result) == rig.running()
            assert provider.terminate(sorted(_ids(result))) == {} and not rig.running()
        else:
            assert result.definite and result.failures and not result.instances and not rig.running()

    def test_an_instance_that_shows_late_is_not_launched_twice(self, rig: Rig) -> None:
        request = launch_request(rig, 2)
        rig.hide_new_instances(True)
        started = _ids(rig.start().launch(request))
        assert not _listed(rig.start())
        assert _ids(rig.start().launch(request)) <= started
        rig.hide_new_instances(False)
        assert len(started) == 2 and _listed(rig.start()) == started == rig.running()

    def test_an_instance_that_shows_late_is_not_taken_for_terminated(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 1)
        rig.hide_new_instances(True)
        started = list(_ids(provider.launch(request)))
        assert provider.terminate(started).keys() == rig.running()
        rig.hide_new_instances(False)
        assert provider.terminate(started) == {} and not rig.running()

    def test_a_foreign_instance_is_neither_shown_nor_touched(self, rig: Rig) -> None:
        foreign, provider = rig.add_foreign_instances(), rig.start()
        ours = _ids(provider.launch(launch_request(rig, 1)))
        assert foreign and _listed(provider) == ours
        assert provider.disown(sorted(foreign)) == {}
        assert provider.terminate(sorted(foreign | ours)) == {}
        provider.tidy()
        assert rig.running() == foreign

    def test_terminating_can_be_repeated(self, rig: Rig) -> None:
        first, second = sorted(_ids(rig.start().launch(launch_request(rig, 2))))
        provider = rig.start()
        assert provider.terminate([first]) == provider.terminate([first]) == provider.terminate([]) == {}
        assert _listed(provider) == rig.running() == {second}

    def test_a_throttled_call_fails_whole_and_can_be_made_again(self, rig: Rig) -> None:
        provider, request = rig.start(), launch_request(rig, 1)
        earlier = _ids(provider.launch(launch_request(rig, 1)))
        rig.throttle(True)
        assert not provider.launch(request).definite
        assert provider.terminate(list(earlier)).keys() == earlier == rig.running()
        try:
            listing = provider.instances()
        except CloudError:
            listing = None
        assert listing is None, "a failed listing must raise, or every instance would seem to be gone"
        rig.throttle(False)
        assert _ids(provider.launch(request)) | earlier == rig.running() != earlier

    def test_a_disowned_instance_runs_on_and_is_no_longer_ours(self, rig: Rig) -> None:
        provider = rig.start()
        started = _ids(provider.launch(launch_request(rig, 1)))
        assert provider.disown(list(started)) == {} and not _listed(provider)
        assert provider.terminate(list(started)) == {} and rig.running() == started

    def test_a_notice_outlives_a_restart_until_it_is_acknowledged(self, rig: Rig) -> None:
        (instance,) = rig.start().launch(launch_request(rig, 1)).instances
        if _traits(rig).no_notices:
            assert rig.start().notices() == []
            rig.start().acknowledge([])
            return
        rig.interrupt(instance.id)
        assert [notice.instance_id for notice in rig.start().notices()] == [instance.id]
        provider = rig.start()
        (notice,) = provider.notices()
        assert notice.instance_id == instance.id and notice.deadline and not notice.advisory
        provider.acknowledge([notice])
        assert rig.start().notices() == []
