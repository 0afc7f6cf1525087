"""What the fake cloud can be told to get wrong. On a cluster this is the spec of the FakeCloud `default`."""

from typing import Annotated

from msgspec import Meta

from provisor.model.catalog import Scope
from provisor.model.values import Value

_AMOUNT = Meta(ge=0)


def _about(description: str) -> Meta:
    return Meta(description=description)


class Stock(Value, frozen=True, rename="camel"):
    """A cap on some offerings. A field that is left out matches everything."""

    instance_type: str = ""
    zone: str = ""
    capacity_type: str = ""
    limit: Annotated[int, _AMOUNT, _about("How many may exist at once; 0 is out of stock.")] = 0
    quota: Annotated[bool, _about("Refuse as an account quota, not as a lack of capacity.")] = False

    @property
    def scope(self) -> Scope:
        return Scope(self.instance_type, self.zone, self.capacity_type)


class Faults(Value, frozen=True, rename="camel"):
    """A count is used up as it strikes. How an instance boots is fixed when it is launched."""

    boot_seconds: Annotated[
        Annotated[float, _AMOUNT] | None, _about("From the launch until the Node registers.")
    ] = None
    stock: Annotated[tuple[Stock, ...], _about("Caps on offerings.")] = ()
    throttle: Annotated[int, _AMOUNT, _about("Launch calls to throttle; they start nothing.")] = 0
    lose_replies: Annotated[int, _AMOUNT, _about("Launch calls that take effect and then time out.")] = 0
    fail_listings: Annotated[int, _AMOUNT, _about("Listings to fail.")] = 0
    fail_terminations: Annotated[int, _AMOUNT, _about("Terminate calls to fail.")] = 0
    never_register: Annotated[int, _AMOUNT, _about("Instances that will never become a Node.")] = 0
    refuse: Annotated[str, _about("Refuse every launch as misconfigured, with this message.")] = ""
    visibility_seconds: Annotated[float, _AMOUNT, _about("How long listings miss a new instance.")] = 0.0
    memory_percent: Annotated[
        float, Meta(ge=1, le=100), _about("The share of the catalog's memory that a Node registers with.")
    ] = 100.0
    device_seconds: Annotated[float, _AMOUNT, _about("From registration until devices show.")] = 0.0
    never_devices: Annotated[bool, _about("Devices never show.")] = False
    startup_taint_seconds: Annotated[
        float, _AMOUNT, _about("From registration until the startup taints are cleared.")
    ] = 0.0
    interruptions_per_hour: Annotated[
        float,
        Meta(ge=0, le=60),
        _about("How often each spot instance is taken back, beside its offering's rate."),
    ] = 0.0
    image: Annotated[str, _about("The image that new instances boot; a change is drift.")] = ""
