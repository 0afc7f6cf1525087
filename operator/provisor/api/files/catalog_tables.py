"""A catalog as a table: a row for each instance type, or for each of its prices."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from provisor.api import nvidia
from provisor.api.catalogs import MOST_OFFERINGS, MOST_TYPES
from provisor.api.files.csv_files import Row, Table, read_table
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.errors import InvalidInput
from provisor.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources
from provisor.model.values import FrozenMap

_SUFFIX = re.compile(r"\.(csv|tsv|txt)(\.gz)?$", re.IGNORECASE)
_MADE_UP_ZONES = ("zone-a", "zone-b", "zone-c")
_MIB, _GIB = 2**20, 2**30
_PODS, _DISK_GIB = 110, 20
_LEAST_PRICE, _MOST = 0.000001, 1e8
_LABEL, _GPU = "karpenter.k8s.aws/instance-", "nvidia.com/gpu"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_EC2_NAME = re.compile(r"(?P<family>(?P<category>[a-z]+)(?P<generation>\d+)[-a-z\d]*)\.(?P<size>[-a-z\d]+)")
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥", "INR": "₹"}
_CURRENCIES = (*_SIGNS, "CHF", "CAD", "AUD", "SEK", "NOK", "DKK", "PLN", "BRL", "KRW", "SGD")
_PRICE = re.compile(rf"(?:(?:price|cost)_?)?({'|'.join(_CURRENCIES).lower()})?(?:_?per_hour)?")
_NAMES = {
    "name": "instance_type instancetype type api_name",
    "vcpu": "vcpus cpu cpus",
    "memory": "memory_mib memory_gib memory_gb memory_mb",
    "nvidia_gpus": "gpus gpu",
    "max_pods": "pods",
    "arch": "architecture",
    "zone": "availability_zone",
    "capacity_type": "capacitytype",
}
_USUAL = {other: name for name, others in _NAMES.items() for other in others.split()}
_MEMORY_UNIT = re.compile(r"[ _]*([gm])(?:ib?|b)$", re.IGNORECASE)
_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
_CAPACITY_TYPES = {"ondemand": keys.ON_DEMAND, "spot": keys.SPOT}
_UNSTATED = {
    "allocatable_cpu_milli": "pods can use all of a machine's CPU",
    "allocatable_memory_mib": "pods can use all of a machine's memory",
    "max_pods": f"a node holds {_PODS} pods",
    "arch": "every type is amd64",
    "disk_gib": f"a node has {_DISK_GIB}Gi of disk",
    "capacity_type": "prices are on-demand",
}


def is_table(path: Path | str) -> bool:
    return bool(_SUFFIX.search(str(path)))


def read_catalog_table(path: Path | str) -> Catalog:
    """A blank or 0 is how a spreadsheet says that it does not know, so a row with no price is left out."""
    table = read_table(path, required=("name", "vcpu", "memory", "price"), rename=_usual)
    currency = _currency(table)
    table.units["price"] = re.compile(f"{currency}|{re.escape(_SIGNS.get(currency, currency))}")
    table.units["memory"] = _MEMORY_UNIT
    table.whole |= {"allocatable_cpu_milli", "allocatable_memory_mib", "max_pods"}
    if _bare(table.written[table.positions["memory"]]) in ("memory_mib", "memory_mb"):
        table.whole.add("memory")
    shapes: dict[str, InstanceType] = {}
    prices: dict[str, dict[tuple[str, str], float]] = {}
    unpriced = set()
    for row in table.without_totals("name", "price"):
        if not (price := _amount(row, "price")):
            unpriced.add(row.text("name"))
            continue
        if price < _LEAST_PRICE:
            raise row.error("price", f"{price:g} is not the price of an hour", "write it as 0.096")
        kind, place = _shape(row), (_label(row, "zone"), _capacity_type(row))
        if shapes.setdefault(kind.name, kind) != kind:
            raise row.error("name", f"{kind.name} has another shape on an earlier line", "make the two agree")
        if (earlier := prices.setdefault(kind.name, {}).setdefault(place, price)) != price:
            cause = f"{kind.name} already has the price {earlier:g}"
            raise row.error("price", cause, "keep one row, or tell them apart by zone or capacity_type")
    named = sorted({zone for each in prices.values() for zone, _ in each} - {""})
    if not 0 < len(shapes) <= MOST_TYPES or 2 * len(named) > MOST_OFFERINGS:
        cause = f"it has {len(shapes):,} instance types with a price, and {len(named):,} zones"
        fix = f"give 1 to {MOST_TYPES:,} types, in at most {MOST_OFFERINGS // 2} zones"
        raise InvalidInput(file=table.file, cause=cause, fix=fix)
    zones = named or list(_MADE_UP_ZONES)
    assumed = [text for column, text in _UNSTATED.items() if column not in table.positions]
    if left_out := sorted(unpriced - {"", *shapes}):
        assumed.append(f"rows with no price are not for sale ({len(left_out):,}, such as {left_out[0]})")
    return Catalog(
        _SUFFIX.sub("", Path(path).name),
        tuple(
            replace(kind, offerings=tuple(_offerings(prices[name], zones))) for name, kind in shapes.items()
        ),
        currency=currency,
        assumptions=tuple(assumed),
        any_zone=not named,
    )


def _bare(column: str) -> str:
    """`Memory (GiB)` is memory_gib, and `USD/h` is usd_per_hour."""
    return re.sub(r"[\W_]+", "_", re.sub(r"/_?h(ou)?r?\b", "_per_hour", column)).strip("_")


def _usual(column: str) -> str:
    bare = _bare(column)
    return "price" if bare and _PRICE.fullmatch(bare) else _USUAL.get(bare, bare)


def _currency(table: Table) -> str:
    """As the prices name it, or else a column of its own, which must agree."""
    currency = _currency_of_prices(table)
    for row in table:
        if not (written := row.text("currency").upper()):
            continue
        known = (code for code in (currency, *_SIGNS) if _SIGNS.get(code) == written)
        if not re.fullmatch("[A-Z]{3}", code := next(known, written)):
            raise row.error("currency", f"{written[:40]!r} is no currency's code", "write it as USD")
        if code != (currency := currency or code):
            cause = f"it is {code}, and the prices are in {currency}"
            raise row.error("currency", cause, "give all prices in one currency")
    return currency or "USD"


def _currency_of_prices(table: Table) -> str:
    """As the header names it, or else as the cells do."""
    header = table.written[table.positions["price"]]
    if (named := _PRICE.fullmatch(_bare(header))) and named[1]:
        return named[1].upper()
    for text in (header, *(row.text("price") for row in table)):
        for code in _CURRENCIES:
            if code in text or _SIGNS.get(code, code) in text:
                return code
    return ""


def _amount(row: Row, column: str) -> float | None:
    number = row.number(column)
    if number is not None and not 0 <= number <= _MOST:
        raise row.error(column, f"{number:g} is out of range", f"write a number from 0 to {_MOST:,.0f}")
    return number


def _count(row: Row, column: str) -> int | None:
    number = _amount(row, column)
    if number is not None and not number.is_integer():
        raise row.error(column, f"{number:g} is not a whole number", "write it with no separator, as 1930")
    return None if number is None else int(number)


def _label(row: Row, column: str) -> str:
    if (text := row.text(column)) and not _LABEL_VALUE.fullmatch(text):
        fix = "use at most 63 letters, digits, dots and hyphens"
        raise row.error(column, f"{text[:70]!r} cannot be a node's label", fix)
    return text


def _capacity_type(row: Row) -> str:
    written = row.text("capacity_type", keys.ON_DEMAND)
    if known := _CAPACITY_TYPES.get("".join(filter(str.isalpha, written.lower()))):
        return known
    raise row.error("capacity_type", f"{written[:40]!r} is unknown", "write on-demand or spot")


def _memory(row: Row) -> int:
    """Clouds write GB for GiB."""
    header = _bare(row.table.written[row.table.positions["memory"]])
    amount = _amount(row, "memory") or 0
    if unit := _MEMORY_UNIT.search(row.text("memory")) or _MEMORY_UNIT.search(header):
        return round(amount * (_GIB if unit[1].lower() == "g" else _MIB))
    raise row.error("memory", "it has no unit", "name the column memory_gib or memory_mib")


def _shape(row: Row) -> InstanceType:
    name = _label(row, "name")
    # Spreadsheets capitalise what is typed, and a Node's label is matched letter for letter.
    name = name.lower() if _EC2_NAME.fullmatch(name.lower()) else name
    cpu, memory = round(1000 * (_amount(row, "vcpu") or 0)), _memory(row)
    for column, given in (("name", name), ("vcpu", cpu), ("memory", memory)):
        if not given:
            raise row.error(column, "it is blank or 0", "fill it in, or remove the row")
    capacity = {
        CPU: cpu,
        MEMORY: memory,
        PODS: _count(row, "max_pods") or _PODS,
        EPHEMERAL_STORAGE: round(_GIB * (_amount(row, "disk_gib") or _DISK_GIB)),
        _GPU: _count(row, "nvidia_gpus") or 0,
    }
    allocatable = dict(capacity)
    for resource, column, unit in (
        (CPU, "allocatable_cpu_milli", 1),
        (MEMORY, "allocatable_memory_mib", _MIB),
    ):
        if (usable := _count(row, column)) is not None:
            allocatable[resource] = usable * unit
        if allocatable[resource] > capacity[resource]:
            raise row.error(column, "it is more than the machine has", "check the units of both")
    labels = FrozenMap(_labels(row, name, capacity))
    slices = (nvidia.cards(row.text("gpu_name"), capacity[_GPU]),) if capacity[_GPU] else ()
    return InstanceType(name, Resources.of(capacity), Resources.of(allocatable), labels=labels, slices=slices)


def _labels(row: Row, name: str, capacity: dict[str, int]) -> dict[str, str]:
    facts = named.groupdict() if (named := _EC2_NAME.fullmatch(name)) else {}
    facts |= {each: _label(row, each).lower() for each in ("category", "family", "size") if row.text(each)}
    if generation := _count(row, "generation"):
        facts["generation"] = str(generation)
    facts |= {"cpu": str(capacity[CPU] // 1000), "memory": str(capacity[MEMORY] // _MIB)}
    if model := re.sub("[^a-z0-9.]+", "-", row.text("gpu_name").lower())[:63].strip("-."):
        facts["gpu-name"] = model
    if capacity[_GPU]:
        facts |= {"gpu-count": str(capacity[_GPU]), "gpu-manufacturer": "nvidia"}
    arch = _label(row, "arch").lower() or "amd64"
    usual = {keys.ARCH: _ARCHITECTURES.get(arch, arch), keys.OS: "linux"}
    return usual | {_LABEL + key: value for key, value in facts.items()}


def _offerings(prices: dict[tuple[str, str], float], zones: list[str]) -> Iterator[Offering]:
    """A price with no zone holds in each zone that has none of its own."""
    for zone in zones:
        for sold_as in _CAPACITY_TYPES.values():
            if price := prices.get((zone, sold_as)) or prices.get(("", sold_as)):
                yield Offering(zone, sold_as, price)
