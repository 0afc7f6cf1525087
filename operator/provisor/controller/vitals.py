"""What only the leader knows of its own health. It notes that on its Lease, where `status` reads it."""

import msgspec

from provisor.model.keys import GROUP
from provisor.model.values import Value

_ANNOTATION = f"{GROUP}/vitals"
_LONGEST_MESSAGE = 400


class Vitals(Value, frozen=True):
    """Ages are in seconds, so that no two clocks need agree."""

    user: str = ""  # who it is to the API server
    groups: tuple[str, ...] = ()
    leading_for: float = 0.0
    decided_ago: float | None = None
    unsynced: tuple[tuple[str, str], ...] = ()  # kinds that it cannot follow, each with the error
    cloud_errors: tuple[tuple[str, str], ...] = ()  # calls that failed when last made, likewise
    data_ages: tuple[tuple[str, float], ...] = ()
    currency: str = "USD"

    def annotations(self) -> dict[str, str]:
        return {_ANNOTATION: msgspec.json.encode(self).decode()}


def shortened(errors: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, text[:_LONGEST_MESSAGE]) for name, text in sorted(errors.items()))


def read_vitals(annotations: dict[str, str]) -> Vitals | None:
    try:
        return msgspec.json.decode(annotations.get(_ANNOTATION, ""), type=Vitals)
    except msgspec.DecodeError:
        return None
