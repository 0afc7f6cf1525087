"""What an hour costs: AWS's list and spot prices, and the user's own."""

import json
from datetime import UTC, datetime

from provisor.api.files.csv_files import Row, read_table
from provisor.cloud.ec2.aws import Aws, Json, partition_of
from provisor.cloud.provider import CloudError
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.errors import InvalidInput
from provisor.model.instances import Failure, FailureKind

# An empty zone stands for every zone. A price is always above 0: what has none has no entry.
Prices = dict[Scope, float]

_PRICE = "usd_per_hour"
_CAPACITY_TYPES = {"ondemand": keys.ON_DEMAND, "spot": keys.SPOT}
_LEAST_PRICE, _MOST_PRICE = 0.000001, 100_000
_LINUX = {
    "operatingSystem": "Linux",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_PRODUCTS = (
    {"productFamily": "Compute Instance", "tenancy": "Shared"},
    {"productFamily": "Compute Instance (bare metal)", "tenancy": "Dedicated"},
)


def list_prices(aws: Aws) -> Prices:
    if partition_of(aws.region) not in ("aws", "aws-cn"):
        raise _no_prices(f"the Pricing API does not cover {aws.region}")
    prices: Prices = {}
    for product in _PRODUCTS:
        wanted = {"regionCode": aws.region, **_LINUX, **product}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in wanted.items()]
        for text in aws.pages(
            "pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=filters, MaxResults=100
        ):
            item = json.loads(text)
            name, price = item["product"]["attributes"].get("instanceType"), _hourly(item)
            if name and price > 0:
                scope = Scope(name, "", keys.ON_DEMAND)
                prices[scope] = max(price, prices.get(scope, 0))
    if not prices:
        raise _no_prices(f"pricing:GetProducts lists nothing for {aws.region}")
    return prices


def spot_prices(aws: Aws, now: float) -> Prices:
    history = aws.pages(
        "ec2:DescribeSpotPriceHistory",
        "SpotPriceHistory",
        StartTime=datetime.fromtimestamp(now, UTC),
        ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
        MaxResults=1000,
    )
    return {
        Scope(each["InstanceType"], each["AvailabilityZone"], keys.SPOT): float(each["SpotPrice"])
        for each in sorted(history, key=lambda each: each["Timestamp"])
        if float(each.get("SpotPrice") or 0) > 0
    }


def read_price_file(path: str) -> Prices:
    """A blank or 0 is how a spreadsheet says that it does not know, so that row gives no price."""
    prices: Prices = {}
    for row in read_table(path, required=("name", _PRICE)).without_totals("name", _PRICE):
        if not (price := row.number(_PRICE)):
            continue
        if not _LEAST_PRICE <= price <= _MOST_PRICE:
            raise row.error(_PRICE, f"{price:g} is not the price of an hour", "write it in dollars, as 0.096")
        scope = _scope(row)
        if prices.setdefault(scope, price) != price:
            cause = f"{scope.instance_type} already has the price {prices[scope]:g}"
            raise row.error(_PRICE, cause, "keep one row, or tell them apart by zone or capacity_type")
    if not prices:
        raise InvalidInput(file=path, cause="it has no prices", fix=f"fill in the columns name and {_PRICE}")
    return prices


def _scope(row: Row) -> Scope:
    if not row.text("name"):
        raise row.error("name", "it is blank", "name an instance type, such as m5.large")
    written = row.text("capacity_type", keys.ON_DEMAND)
    capacity_type = _CAPACITY_TYPES.get("".join(filter(str.isalpha, written.lower())))
    if not capacity_type:
        raise row.error("capacity_type", f"{written[:40]!r} is unknown", "write on-demand or spot")
    return Scope(row.text("name").lower(), row.text("zone").lower(), capacity_type)


def _hourly(item: Json) -> float:
    amounts = (
        float(dimension["pricePerUnit"].get("USD") or dimension["pricePerUnit"].get("CNY") or 0)
        for term in item.get("terms", {}).get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    )
    return max(amounts, default=0.0)


def _no_prices(cause: str) -> CloudError:
    return CloudError(Failure(FailureKind.CONFIG, "NoPrices", cause))
