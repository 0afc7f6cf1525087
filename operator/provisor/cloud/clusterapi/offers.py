"""Each MachineDeployment as an offering, and the catalog that they make."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from provisor.api import units
from provisor.cloud.clusterapi import holds, kubeadm, names
from provisor.cloud.clusterapi.bodies import at, condition, labels_of, name_of, said_by
from provisor.cloud.clusterapi.management import Deployment, Reading
from provisor.cloud.clusterapi.shapes import annotation, is_label_value, read_count, shape_of
from provisor.kube import Body
from provisor.model import keys
from provisor.model.catalog import Catalog, InstanceType, Offering
from provisor.model.errors import InvalidInput
from provisor.model.labels import PREFER_NO_SCHEDULE, Taint
from provisor.model.offerings import Launchable
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.resources import micros
from provisor.model.values import FrozenMap

NO_ZONE = "default"

_PLACE_LABELS = (keys.ZONE, keys.CAPACITY_TYPE, keys.INSTANCE_TYPE, keys.HOSTNAME, keys.PROVISIONER)
# provisor knows that these go, whether or not a Provisioner lists them.
_PASSING_TAINTS = (
    keys.RESERVED,
    "node.cloudprovider.kubernetes.io/uninitialized",
    f"node.{names.GROUP}/uninitialized",
)
_SLOW_DELETION_SECONDS = 600.0


@dataclass(frozen=True)
class Offer:
    deployment: Deployment
    kind: InstanceType  # with one offering
    taints: tuple[Taint, ...]  # those that keep pods off its nodes
    hold: Reason | None

    @property
    def offering(self) -> Offering:
        return self.kind.offerings[0]

    @property
    def title(self) -> str:
        return f"MachineDeployment {self.kind.name}"


class Market:
    """What one reading of the management cluster has for sale."""

    def __init__(self, reading: Reading, now: float) -> None:
        self.cluster, self.read_at = reading.cluster, now
        self.hold = holds.on_cluster(reading.cluster)
        self.offers: dict[str, Offer] = {}
        errors = dict(reading.unreadable)
        made = Counter(labels_of(each)[names.DEPLOYMENT] for each in reading.machines)
        for deployment in reading.deployments:
            try:
                self.offers[deployment.name] = _offer(deployment, reading, made[deployment.name], now)
            except InvalidInput as error:
                errors[deployment.name] = error
        self.left_out = {
            name: f"MachineDeployment {name} is left out: {e}" for name, e in sorted(errors.items())
        }
        self._slow = [] if self.hold else list(_slow_deletions(reading.machines, now))[:3]

    def catalog(self, provisioner: Provisioner) -> Catalog:
        """What the requirements rule out is listed, so that they can be explained, but not remarked on."""
        held, unfit, notes = [], [], list[str]()
        for offer, missing in self._allowed(provisioner):
            if missing:
                unfit.append(
                    f"{offer.title} is left out: its nodes have the taint {missing}; add that to this "
                    f"Provisioner's taints or startupTaints, or require {names.DEPLOYMENT} "
                    f"NotIn [{offer.kind.name}]"
                )
            else:
                held += [offer.hold.message] if offer.hold else []
                notes += _notes(offer)
        if any(keys.ALIASES.get(e.key, e.key) == keys.INSTANCE_TYPE for e in provisioner.requirements):
            unfit.append(
                f"spec.requirements: {keys.INSTANCE_TYPE} is matched with the names of MachineDeployments, "
                f"and a Node that its cloud labels otherwise has drifted; require {names.DEPLOYMENT} instead"
            )
        types = tuple(_on_sale(e) for e in self.offers.values() if not _unlisted_taint(e, provisioner))
        remarks = dict.fromkeys([*held, *self.left_out.values(), *unfit, *notes, *self._slow])
        return Catalog(name_of(self.cluster), types, tuple(remarks))

    def whole(self) -> Catalog:
        """For a file, which outlasts what is held up now, and is read with any Provisioner."""
        remarks = list(self.left_out.values())
        for offer in self.offers.values():
            remarks += [offer.hold.message] if offer.hold else []
            if offer.taints:
                taints = ", ".join(map(str, offer.taints))
                remarks.append(
                    f"{offer.title} needs a Provisioner with the taint {taints}, which a Catalog cannot say"
                )
            remarks += [*_notes(offer), *filter(None, [unguarded(offer)])]
        types = tuple(each.kind for each in self.offers.values())
        return Catalog(name_of(self.cluster), types, tuple(dict.fromkeys(remarks)))

    def suitable(self, provisioner: Provisioner) -> list[Offer]:
        """Those that it could launch, were nothing held up or at its maximum."""
        return [offer for offer, missing in self._allowed(provisioner) if not missing]

    def any_allowed(self, provisioner: Provisioner) -> bool:
        """Whether its requirements leave an offering."""
        return any(self._allowed(provisioner))

    def _allowed(self, provisioner: Provisioner) -> Iterator[tuple[Offer, Taint | None]]:
        launchable = Launchable(provisioner, tuple(each.kind for each in self.offers.values()))
        for offer in self.offers.values():
            if launchable.allows(offer.kind, offer.offering):
                yield offer, _unlisted_taint(offer, provisioner)


def unguarded(offer: Offer) -> str:
    """A warning, if the Nodes of a bootstrap provider that we do not know are open before we see them."""
    deployment = offer.deployment
    settings = deployment.body, deployment.bootstrap.body if deployment.bootstrap else None
    if kubeadm.is_used_by(deployment.body) or keys.RESERVED in json.dumps(settings):
        return ""
    return (
        f"{offer.title} does not use kubeadm, so other pods may land on a new node before the planned ones; "
        f"have its nodes register with the taint {Taint(keys.RESERVED)}"
    )


def _on_sale(offer: Offer) -> InstanceType:
    """One that is held up has no image, or a template that cannot be launched yet would be drift."""
    if not offer.hold:
        return offer.kind
    return replace(offer.kind, offerings=(replace(offer.offering, available=False),), image="")


def _unlisted_taint(offer: Offer, provisioner: Provisioner) -> Taint | None:
    template = provisioner.template
    passing = {(each.key, each.effect) for each in template.startup_taints}
    unlisted = (e for e in offer.taints if e not in template.taints and (e.key, e.effect) not in passing)
    return next(unlisted, None)


def _offer(deployment: Deployment, reading: Reading, made: int, now: float) -> Offer:
    body, shape = deployment.body, shape_of(deployment)
    stated = {keys.ALIASES.get(key, key): value for key, value in shape.labels.items()} | shape.labels
    zone = stated.get(keys.ZONE) or at(body, "spec.template.spec.failureDomain") or NO_ZONE
    capacity_type = stated.get(keys.CAPACITY_TYPE) or keys.ON_DEMAND
    labels = {key: value for key, value in stated.items() if keys.ALIASES.get(key, key) not in _PLACE_LABELS}
    labels[names.DEPLOYMENT] = deployment.name
    if not is_label_value(deployment.name):
        raise InvalidInput(
            field="metadata.name", cause="it cannot be a label", fix="use at most 63 characters"
        )
    if not is_label_value(zone):
        raise InvalidInput(
            field="spec.template.spec.failureDomain",
            cause=f"{units.quoted(zone)} cannot be a Node's zone",
            fix=f"give {keys.ZONE} in the annotation {names.CAPACITY}labels",
        )
    most = annotation(body, names.MAX_SIZE, read_count)
    annotation(body, names.MIN_SIZE, read_count)
    total = None if most is None else max(0, most - _own_machines(body))
    offering = Offering(
        zone,
        capacity_type,
        _price(body, capacity_type),
        remaining=None if total is None else max(0, total - made),
        total=total,
    )
    kind = InstanceType(
        deployment.name,
        shape.capacity,
        shape.allocatable,
        (offering,),
        FrozenMap(labels),
        attach_limits=FrozenMap(shape.attach_limits),
        image=_image(body, now),
    )
    taints = (e for e in shape.taints if e.effect != PREFER_NO_SCHEDULE and e.key not in _PASSING_TAINTS)
    return Offer(
        deployment, kind, tuple(taints), holds.on_deployment(body, reading.cluster, reading.control_plane)
    )


def _price(body: Body, capacity_type: str) -> float:
    price = annotation(body, names.PRICE, units.read_money)
    if price is None:
        raise InvalidInput(
            cause="it has no price", fix=f'add the annotation {names.PRICE}, per hour, like "0.25"'
        )
    if not micros(price) and capacity_type != keys.RESERVED_CAPACITY:
        raise InvalidInput(
            field=f"annotation {names.PRICE}",
            cause="it is 0, which would beat every other offering",
            fix=f"give a price, or if it is paid for already, add "
            f"{keys.CAPACITY_TYPE}={keys.RESERVED_CAPACITY} to {names.CAPACITY}labels",
        )
    return price


def _own_machines(body: Body) -> int:
    """The Machines that the MachineDeployment has or is about to have. A rollout has some more."""
    return int(max(at(body, "spec.replicas") or 0, at(body, "status.replicas") or 0))


def _image(body: Body, now: float) -> str:
    """Changes whenever Cluster API would roll its own Machines out."""
    spec, after = at(body, "spec.template.spec"), at(body, "spec.rollout.after")
    parts = (
        spec.get("version"),
        at(spec, "infrastructureRef.name"),
        at(spec, "bootstrap.configRef.name") or at(spec, "bootstrap.dataSecretName"),
        spec.get("failureDomain"),
        after if after and units.read_time(after) <= now else None,
    )
    return "/".join(filter(None, parts))


def _notes(offer: Offer) -> Iterator[str]:
    body, own = offer.deployment.body, _own_machines(offer.deployment.body)
    if (rollout := condition(body, "RollingOut")).get("status") == "True":
        yield f"{offer.title} is rolling out its own replicas, and is still sold ({said_by(rollout)})"
    if offer.offering.remaining == 0:
        yield at_maximum(offer)
    if (least := annotation(body, names.MIN_SIZE, read_count) or 0) > own:
        yield (
            f"{offer.title} has a min-size of {least} and {own} replicas, and provisor keeps no machine "
            "for that; raise its replicas, or give the Provisioner a minimum"
        )
    if driver := annotation(body, f"{names.CAPACITY}dra-driver", str):
        yield f"{offer.title} is sold without the devices of {driver}, which take resource claims"


def at_maximum(offer: Offer) -> str:
    body = offer.deployment.body
    most, own = annotation(body, names.MAX_SIZE, read_count), _own_machines(body)
    return f"{offer.title} is at its max-size of {most}" + (
        f", with {own} replicas of its own" if own else ""
    )


def _slow_deletions(machines: list[Body], now: float) -> Iterator[str]:
    for machine in machines:
        since = at(machine, "metadata.deletionTimestamp")
        if since and now > units.read_time(since) + _SLOW_DELETION_SECONDS:
            cause = said_by(condition(machine, "Deleting")) or "Cluster API has not begun"
            title = f"Cluster API's Machine {name_of(machine)}"
            yield f"{title} was deleted at {since}, and may still cost money: {cause}"
