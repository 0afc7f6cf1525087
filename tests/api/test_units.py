import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisor.api import units
from provisor.model.errors import InvalidInput

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        *(("cpu", each, 1000) for each in (1, "1", 1.0, "1000m", "1.", "+1", " 1 ", "1e0", "0.001k")),
        *(("cpu", each, 1_000_000) for each in ("1e3", "1E3", 1e3, "1k")),
        ("cpu", 0.1, 100),
        ("cpu", ".5", 500),
        ("cpu", 1e-05, 1),
        ("cpu", "1500u", 2),
        ("cpu", "-0", 0),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "100m", 1),
        ("memory", "1P", 10**15),
        ("memory", "1E", units.MOST),
        ("memory", "1e999", units.MOST),
    ],
)
def test_quantities_read_as_kubernetes_reads_them(resource, quantity, expected):
    assert units.amount(resource, quantity) == expected


@pytest.mark.parametrize(
    "wrong", ["", "1GB", "1 Gi", "1gi", "1K", "1,5", "-1", "1e99999", "9" * 99, True, [], "nan"]
)
def test_anything_else_is_not_a_quantity(wrong):
    with pytest.raises(InvalidInput):
        units.amount("memory", wrong)


def test_durations_and_times():
    assert [units.read_duration(each) for each in ("0", "90s", "1h30m", "1.5m", "250ms")] == [
        0,
        90,
        5400,
        90,
        0.25,
    ]
    assert [units.write_duration(each) for each in (0, 5400, 0.25, None)] == ["0s", "1h30m", "0.25s", "Never"]
    assert units.read_time("1970-01-01T02:00:01.5+02:00") == 1.5
    for wrong in ("2026-01-31", "2026-01-31T09:30:00", "2026-13-01T00:00:00Z"):
        with pytest.raises(InvalidInput):
            units.read_time(wrong)


@seeded
@given(
    st.floats(1, 4e9),
    st.floats(0.001, 1e8),
    st.integers(0, units.MOST),
    st.sampled_from(["cpu", "memory", "a/b"]),
)
def test_what_is_written_reads_back_exactly(moment, number, size, resource):
    assert units.read_time(units.write_time(moment)) == moment
    assert units.read_duration(units.write_duration(number)) == number
    assert units.read_money(units.write_money(number)) == number
    assert units.read_amounts(units.write_resources({resource: size})) == {resource: size}
