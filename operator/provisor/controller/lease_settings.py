"""How the leader was started, noted on its Lease, so that `explain` and `uninstall` need no flags."""

import time
from fractions import Fraction
from typing import Any, get_args

import msgspec

from provisor.api.units import read_time
from provisor.controller.config import LEASE, SHADOW_LEASE
from provisor.kube import Body, Client, Forbidden, kinds
from provisor.model.errors import ProvisorError
from provisor.model.keys import GROUP
from provisor.model.settings import Settings
from provisor.model.values import FrozenMap, Value

_ANNOTATION = f"{GROUP}/settings"
_LIVE_SECONDS = 60.0


class Published(Value, frozen=True):
    """Provider options are left out, since they may hold secrets."""

    settings: Settings = Settings()
    provider: str = "fake"
    cluster: str = ""
    region: str = ""
    catalog: str = ""  # the name of the file given as --catalog, if one was

    def annotations(self) -> dict[str, str]:
        return {_ANNOTATION: msgspec.json.encode(self, enc_hook=str).decode()}


def find_lease(client: Client, name: str = LEASE) -> Body | None:
    """The one that was renewed last, in whichever namespace the operator runs."""
    leases = client.list(kinds.LEASE, fields=f"metadata.name={name}")
    return max(leases, key=lambda each: each["spec"].get("renewTime") or "", default=None)


def refuse_a_second_installation(client: Client) -> None:
    """Two leaders under different Leases would both buy. Only a role that lists Leases can tell."""
    asked = {"verb": "list", "group": kinds.LEASE.group, "resource": kinds.LEASE.plural}
    review = client.create(kinds.ACCESS_REVIEW, {"metadata": {}, "spec": {"resourceAttributes": asked}})
    if not (review["status"]["allowed"] and (lease := find_lease(client))):
        return
    namespace, spec = lease["metadata"]["namespace"], lease["spec"]
    live = spec.get("holderIdentity") and spec.get("renewTime")
    if namespace != client.namespace and live and read_time(spec["renewTime"]) > time.time() - _LIVE_SECONDS:
        raise ProvisorError(
            f"provisor already runs in the namespace {namespace} ({spec['holderIdentity']}), and two "
            "would buy everything twice; stop that one, or add --shadow"
        )


def published(client: Client) -> Published | None:
    """That of the active operator, else of a shadow. None if there is none that we may or can read."""
    try:
        lease = find_lease(client) or find_lease(client, SHADOW_LEASE)
    except Forbidden:
        return None
    return from_annotations(lease["metadata"].get("annotations", {})) if lease else None


def from_annotations(annotations: dict[str, str]) -> Published | None:
    try:
        return msgspec.json.decode(annotations.get(_ANNOTATION, ""), type=Published, dec_hook=_decode)
    except (msgspec.DecodeError, ZeroDivisionError):
        return None


def _decode(wanted: Any, value: Any) -> Any:
    if wanted is Fraction:
        return Fraction(value)
    (item,) = get_args(wanted)
    return FrozenMap({key: item(each) for key, each in dict(value).items()})
