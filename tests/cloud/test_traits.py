"""A provider that promises less passes the conformance suite only if its rig says so."""

import pytest
from msgspec.structs import replace

from provisor.cloud.conformance import ProviderSuite, Traits
from provisor.cloud.fake.store import MemoryStore
from tests.cloud.fake_rig import FakeRig


def without_notices(cloud):
    cloud.notices = list


def without_atomic_launch(cloud):
    launch = cloud.launch
    cloud.launch = lambda request: launch(replace(request, min_count=1))


def with_late_provider_id(cloud):
    launch = cloud.launch

    def unnamed(request):
        result = launch(request)
        return replace(result, instances=tuple(replace(each, provider_id="") for each in result.instances))

    cloud.launch = unnamed


class LesserRig(FakeRig):
    def __init__(self, lessen):
        self._lessen = lessen
        super().__init__(MemoryStore())

    def start(self):
        cloud = super().start()
        self._lessen(cloud)
        return cloud


@pytest.mark.parametrize(
    ("trait", "lessen", "test"),
    [
        ("no_notices", without_notices, "a_notice_outlives_a_restart_until_it_is_acknowledged"),
        ("no_atomic_launch", without_atomic_launch, "a_launch_below_its_minimum_starts_nothing"),
        ("late_provider_id", with_late_provider_id, "a_launch_starts_what_was_asked_and_the_listing_agrees"),
    ],
)
def test_a_trait_must_be_declared(trait, lessen, test):
    run, declared = getattr(ProviderSuite(), f"test_{test}"), LesserRig(lessen)
    with pytest.raises(AssertionError):
        run(LesserRig(lessen))
    declared.traits = Traits(**{trait: True})
    run(declared)
