"""Quantities, durations, times and money, as manifests write them."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

from provisor.model.errors import InvalidInput
from provisor.model.resources import CPU, Resources, show
from provisor.model.values import FrozenMap

Quantity = str | int | float
NEVER_WORD = "Never"
# Far above any machine, and low enough that sums stay within the solver's 64 bits.
MOST = 2**56

_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY_PATTERN = rf"^\+?{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{{1,3}})?$"
DURATION_PATTERN = r"(([0-9]+(\.[0-9]+)?(ms|s|m|h))+|0)"
MONEY_PATTERN = rf"^{_NUMBER}$"

_QUANTITY = re.compile(QUANTITY_PATTERN)
_DURATION = re.compile(DURATION_PATTERN)
_DURATION_PART = re.compile(r"([0-9.]+)(ms|s|m|h)")
_TIME = re.compile(r"(.{19})(\.[0-9]+)?([Zz]|[+-][0-9:]{5})")
_SCALES: dict[str, Fraction | int] = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{unit}i": 1024**power for power, unit in enumerate("KMGTPE", 1)},
}
_SECONDS: dict[str, Fraction | int] = {"ms": Fraction(1, 1000), "s": 1, "m": 60, "h": 3600}
_LONGEST_TEXT = 64


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


@lru_cache(maxsize=65536)
def _milli(text: str) -> int | None:
    found = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
    if found is None:
        return None
    number, unit = found[1], found[3] or ""
    scale = _SCALES[unit] if unit in _SCALES else Fraction(10) ** int(unit[1:])
    if number.isdigit() and scale.denominator == 1:
        return int(number) * scale.numerator * 1000
    return math.ceil(Fraction(number) * scale * 1000)


def milli(quantity: object) -> int:
    """Thousandths, rounded up as the API server rounds a resource list."""
    text = str(quantity).strip() if type(quantity) in (str, int, float) else ""
    if (thousandths := _milli(text)) is not None:
        return thousandths
    if text.startswith("-") and (size := _milli(text[1:])) is not None:
        if size == 0:
            return 0
        raise InvalidInput(cause=f"{quoted(quantity)} is negative", fix="use 0 or more")
    raise InvalidInput(
        cause=f"{quoted(quantity)} is not a quantity", fix="write it like 2, 0.5, 500m, 512Mi, 8Gi or 8G"
    )


def whole(resource: str, thousandths: int) -> int:
    """Thousandths in the model's unit for this resource."""
    return min(MOST, thousandths if resource == CPU else -(-thousandths // 1000))


def amount(resource: str, quantity: object) -> int:
    return whole(resource, milli(quantity))


def read_millis(quantities: Mapping[str, object], field: str = "") -> dict[str, int]:
    millis = {}
    for name, quantity in quantities.items():
        try:
            millis[name] = milli(quantity)
        except InvalidInput as error:
            raise error.within(field=name).within(field=field) from None
    return millis


def read_amounts(quantities: Mapping[str, object], field: str = "") -> FrozenMap[int]:
    """Keeps zeros, since a cap of 0 is not the absence of one."""
    return FrozenMap({name: whole(name, each) for name, each in read_millis(quantities, field).items()})


def read_resources(quantities: Mapping[str, object], field: str = "") -> Resources:
    return Resources.of(read_amounts(quantities, field))


def write_resources(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: show(name, each) for name, each in sorted(amounts.items())}


def read_duration(text: object) -> float:
    if not isinstance(text, str) or len(text) > _LONGEST_TEXT or not _DURATION.fullmatch(text):
        raise InvalidInput(cause=f"{quoted(text)} is not a duration", fix="write it like 30s, 5m or 1h30m")
    return float(sum(Fraction(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text)))


def read_optional_duration(text: object) -> float | None:
    if text == NEVER_WORD:
        return None
    try:
        return read_duration(text)
    except InvalidInput as error:
        raise InvalidInput(cause=error.cause, fix=f"{error.fix}, or {NEVER_WORD}") from None


def write_duration(seconds: float | None) -> str:
    if seconds is None or seconds == math.inf:
        return NEVER_WORD
    if seconds != int(seconds):
        return f"{_decimal(seconds)}s"
    minutes, rest = divmod(int(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


@lru_cache(maxsize=4096)
def read_time(text: str) -> float:
    try:
        if found := _TIME.fullmatch(text):
            seconds = int(datetime.fromisoformat(f"{found[1]}{found[3]}".upper()).timestamp())
            return float(seconds + Decimal(found[2])) if found[2] else float(seconds)
    except ValueError:
        pass
    raise InvalidInput(cause=f"{quoted(text)} is not a time", fix="write it like 2026-01-31T09:30:00Z")


def write_time(moment: float) -> str:
    """With every digit needed to read the same float back, or an unchanged object would look changed."""
    seconds = math.floor(moment)
    fraction = "" if moment == seconds else format(Decimal(repr(moment)) - seconds, "f")[1:]
    return f"{datetime.fromtimestamp(seconds, UTC).isoformat()[:19]}{fraction}Z"


def read_money(value: object) -> float:
    text = str(value) if type(value) in (str, int, float) else ""
    try:
        money = float(text)
    except ValueError:
        money = math.nan
    if not 0 <= money <= 1e9:
        raise InvalidInput(
            cause=f"{quoted(value)} is not an amount of money",
            fix="write a number from 0 to 1000000000 with no currency, like 0.25",
        )
    return money


def write_money(money: float) -> str:
    return _decimal(money)


def _decimal(number: float) -> str:
    return format(Decimal(repr(number)).normalize(), "f")
