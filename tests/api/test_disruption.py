"""`spec.disruption` and a Machine's record of its move."""

import pytest

from provisor.api.disruption import DisruptionSpec, DisruptionStatus
from provisor.api.schema import validate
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


def read(**spec):
    return validate(DisruptionSpec, spec, "spec.disruption").to_model()


def test_nothing_given_is_the_default_and_an_empty_list_is_no_budget():
    assert read() == DisruptionPolicy()
    assert read(budgets=[]).budgets == ()


def test_every_field_is_read_and_written_back():
    policy = read(
        consolidationPolicy="WhenEmpty",
        consolidateAfter="Never",
        minSaving=0.05,
        evictionPrice="0.5",
        budgets=[
            {"nodes": 3},
            {
                "nodes": "0",
                "reasons": ["Drifted"],
                "schedule": "@daily",
                "duration": "8h",
                "timeZone": "Asia/Tokyo",
            },
        ],
        windows=[{"schedule": "0 2 * * sat", "duration": "4h", "reasons": ["Expired"]}],
        removeFirst=True,
        paused=True,
    )
    nightly = Budget(Share(0), (Cause.DRIFTED,), Schedule("0 0 * * *", 28_800, "Asia/Tokyo"))
    window = Window(Schedule("0 2 * * sat", 14_400), (Cause.EXPIRED,))
    assert policy == DisruptionPolicy(
        False, None, Share(0.05), (Budget(Share(3)), nightly), (window,), True, True, 0.5
    )
    assert read(**DisruptionSpec.of(policy).dump()) == policy


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"minSaving": "101%"}, "minSaving"),
        ({"minSaving": -1}, "minSaving"),
        ({"evictionPrice": -1}, "evictionPrice"),
        ({"evictionPrice": "5%"}, "evictionPrice"),
        ({"minSaving": True}, "minSaving"),
        ({"budgets": [{"nodes": "1.5"}]}, "budgets[0].nodes"),
        ({"budgets": [{"reasons": ["Bored"]}]}, "budgets[0].reasons[0]"),
        ({"budgets": [{"schedule": "0 9 * * *"}]}, "budgets[0].duration"),
        ({"budgets": [{"schedule": "9am", "duration": "1h"}]}, "budgets[0].schedule"),
        ({"windows": [{"schedule": "0 0 31 2 *", "duration": "1h"}]}, "windows[0].schedule"),
        ({"windows": [{"schedule": "@daily", "duration": "0s"}]}, "windows[0].duration"),
        ({"windows": [{"schedule": "@daily", "duration": "1h", "timeZone": "Mars"}]}, "windows[0].timeZone"),
    ],
)
def test_a_bad_value_names_its_field(spec, field):
    with pytest.raises(InvalidInput) as error:
        read(**spec)
    assert error.value.field == f"spec.disruption.{field}"


def test_a_record_is_read_back_as_it_was_written():
    record = Disruption(Cause.UNDERUTILIZED, Step.ABANDONED, 1_800_000_000.25, "why", 2, ("m/spot",))
    assert validate(DisruptionStatus, DisruptionStatus.of(record).dump()).to_model() == record
