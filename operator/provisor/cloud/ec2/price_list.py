"""Download the price list that AWS publishes for a region. It needs no credentials.

The CSV has five lines about itself, a header, and a line for every way to pay for every product. It runs to
hundreds of megabytes, so it is filtered as it arrives, and only what is left is kept on disk.
"""

import csv
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

import msgspec

from provisor.api.units import read_time
from provisor.model.errors import InvalidInput, ProvisorError
from provisor.model.values import Value

URL = "https://pricing.us-east-1.amazonaws.com"
_INDEX = "offers/v1.0/aws/AmazonEC2/current/region_index.json"
_TIMEOUT_SECONDS = 30
_REQUIRED = ("TermType", "PricePerUnit", "Instance Type", "vCPU", "Memory", "Operating System", "Tenancy")
# A column that the file lacks, or a blank cell, rules nothing out.
_WANTED = {
    "TermType": "OnDemand",
    "Operating System": "Linux",
    "Pre Installed S/W": "NA",
    "CapacityStatus": "Used",
    "MarketOption": "OnDemand",
    "License Model": "No License required",
    "Location Type": "AWS Region",
    "Unit": "Hrs",
    "Currency": "USD",
}

Progress = Callable[[int, int | None], None]  # bytes so far, and in all


class Product(Value, frozen=True):
    """An instance type in the list's own words, and its price for Linux on demand."""

    name: str
    price: float
    vcpus: str
    memory: str
    processor: str
    gpus: str
    storage: str


class PriceList(Value, frozen=True):
    source: str  # the address of this version
    published: float
    products: tuple[Product, ...]


class _Version(msgspec.Struct):
    path: str = msgspec.field(name="currentVersionUrl")


class _Index(msgspec.Struct):
    regions: dict[str, _Version]


def fetch(region: str, url: str, progress: Progress) -> tuple[PriceList, str]:
    """The list, and a remark if it is an earlier download."""
    if not url.startswith(("https://", "http://")):
        raise InvalidInput(
            field="--price-list-url", cause="it is not a web address", fix=f"write it as {URL}"
        )
    file = _cache_folder() / f"ec2-{region}.json"
    try:
        kept = msgspec.json.decode(file.read_bytes(), type=PriceList)
    except (OSError, msgspec.DecodeError):
        kept = None
    base = url.rstrip("/") + "/"
    try:
        source = _newest(base, region)
        if kept and kept.source == source:
            return kept, f"the download in {file} is still the newest"
        fresh = _download(source, progress)
    except InvalidInput:
        raise
    except ProvisorError as error:
        if kept and kept.source.startswith(base):
            return kept, f"the earlier download in {file} is used, because {error}"
        raise
    with suppress(OSError):  # A read-only home costs only another download.
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(msgspec.json.encode(fresh))
        partial.replace(file)
    return fresh, ""


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "provisor" / "prices"


@contextmanager
def _reading(url: str) -> Iterator[HTTPResponse]:
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            yield response
    except (OSError, HTTPException) as error:
        fix = "check the network and HTTPS_PROXY, or give a CSV of prices to --catalog"
        raise ProvisorError(f"{url} cannot be read: {getattr(error, 'reason', error)}; {fix}") from None
    except (ValueError, csv.Error, msgspec.DecodeError) as error:
        raise ProvisorError(f"{url} is not in the form of AWS's price list: {error}") from None


def _newest(base: str, region: str) -> str:
    with _reading(base + _INDEX) as response:
        regions = msgspec.json.decode(response.read(), type=_Index).regions
    if region not in regions:
        near = sorted(
            (name for name in regions if name[:2] == region[:2]), key=lambda name: (len(name), name)
        )
        fix = f"give one such as {', '.join((near or sorted(regions))[:4])}"
        raise InvalidInput(field="--region", cause=f"the public price list has no region {region}", fix=fix)
    return urljoin(base, "./" + regions[region].path.lstrip("/").removesuffix(".json") + ".csv")


def _download(source: str, progress: Progress) -> PriceList:
    with _reading(source) as response:
        total = response.length

        def lines() -> Iterator[str]:
            done = 0
            stream = io.BufferedReader(response)
            while chunk := stream.readlines(2**20):
                progress(done := done + sum(map(len, chunk)), total)
                if not chunk[-1].endswith(b"\n") and done < (total or 0):
                    break
                yield from (line.decode(errors="replace") for line in chunk)
            if done < (total or 0):
                raise ConnectionError(f"it broke off after {done:,} of {total:,} bytes")

        return _parse(source, csv.reader(lines()))


def _parse(source: str, rows: Iterator[list[str]]) -> PriceList:
    about = {}
    header: list[str] = []
    for header in rows:
        if len(header) > 2:
            break
        about[header[0] if header else ""] = header[-1] if header else ""
    if missing := [name for name in (*_REQUIRED, "Publication Date") if name not in (*header, *about)]:
        raise ValueError(f"it has no {missing[0]!r}")
    tests = [(header.index(name), (value, "")) for name, value in _WANTED.items() if name in header]
    products: dict[str, Product] = {}
    for row in filter(None, rows):
        if len(row) != len(header):
            raise ValueError(f"a line has {len(row)} values, and the header has {len(header)}")
        if all(row[at] in allowed for at, allowed in tests) and (
            product := _product(dict(zip(header, row, strict=True)))
        ):
            products[product.name] = min(product, products.get(product.name, product), key=lambda e: e.price)
    if not products:
        raise ValueError("it has no price for Linux on demand")
    listed = tuple(products[name] for name in sorted(products))
    return PriceList(source, read_time(about["Publication Date"]), listed)


def _product(cells: dict[str, str]) -> Product | None:
    name, price = cells["Instance Type"], float(cells["PricePerUnit"] or 0)
    # A bare-metal machine is never shared, and some are listed only as dedicated.
    tenancies = ("Shared", "Dedicated") if ".metal" in name else ("Shared",)
    if "." not in name or price <= 0 or cells["Tenancy"] not in tenancies or not cells["Operating System"]:
        return None
    described = (cells.get(each, "") for each in ("vCPU", "Memory", "Physical Processor", "GPU", "Storage"))
    return Product(name, price, *described)
