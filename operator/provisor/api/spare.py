"""A Provisioner's `headroom`, `minimum` and `preferenceTolerance`."""

import re
from typing import Annotated

from provisor.api import units
from provisor.api.schema import QUANTITY, coded, mapping
from provisor.model.disruption import Share
from provisor.model.errors import InvalidInput
from provisor.model.resources import NODES, Resources
from provisor.model.values import FrozenMap

RESOURCE_NAME = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-.+|.+/.+")
MOST_NODES = 5000
_PERCENT = r"([0-9]{1,2}(\.[0-9]{1,6})?|100)%"


def _check_names(names: set[str], others: str) -> None:
    for name in sorted(name for name in names if not RESOURCE_NAME.fullmatch(name)):
        fix = f"use {others}cpu, memory, or a resource's full name such as nvidia.com/gpu"
        raise InvalidInput(field=name, cause="no machine has this resource", fix=fix)


def _read_percent(value: object) -> float:
    if not re.fullmatch(_PERCENT, str(value)):
        raise InvalidInput(
            cause=f"{units.quoted(value)} is not a percentage", fix="write one from 0% to 100%"
        )
    return float(str(value).removesuffix("%"))


def _write_percent(amount: float) -> str:
    return f"{units.write_money(float(amount))}%"


def _read_headroom(value: object) -> FrozenMap[Share]:
    given = mapping(value)
    _check_names(set(given), "")
    shares = {}
    for name, amount in given.items():
        if not str(amount).endswith("%"):
            shares[name] = Share(units.read_amounts({name: amount})[name])
            continue
        try:
            shares[name] = Share(_read_percent(amount), percent=True)
        except InvalidInput as error:
            raise error.within(field=name) from None
    return FrozenMap(shares)


def _write_headroom(headroom: FrozenMap[Share]) -> dict[str, str]:
    amounts = units.write_resources({name: int(each.amount) for name, each in headroom.items()})
    return amounts | {name: _write_percent(each.amount) for name, each in headroom.items() if each.percent}


def _read_minimum(value: object) -> Resources:
    given = mapping(value)
    _check_names(set(given) - {NODES}, f"{NODES}, ")
    minimum = Resources.of(units.read_amounts(given))
    if units.milli(given.get(NODES, 0)) % 1000:
        raise InvalidInput(field=NODES, cause="it is not a whole number", fix="write it like 2")
    if minimum[NODES] > MOST_NODES:
        cause = f"{minimum[NODES]:,} is more than a cluster can have"
        raise InvalidInput(field=NODES, cause=cause, fix=f"use at most {MOST_NODES:,}")
    return minimum


_AMOUNT_OR_PERCENT = {**QUANTITY, "pattern": f"^{_PERCENT}$|{QUANTITY['pattern']}"}
Percent = Annotated[float, coded(_read_percent, _write_percent, type="string", pattern=f"^{_PERCENT}$")]
Headroom = Annotated[
    FrozenMap[Share],
    coded(_read_headroom, _write_headroom, type="object", additionalProperties=_AMOUNT_OR_PERCENT),
]
Minimum = Annotated[
    Resources, coded(_read_minimum, units.write_resources, type="object", additionalProperties=QUANTITY)
]
