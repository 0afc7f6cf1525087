"""Choose the types and subnets that one fleet offers EC2, and how many instances those have addresses for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from provisor.cloud.ec2 import errors, placement
from provisor.cloud.ec2.images import Image
from provisor.cloud.ec2.nodes import Interface, Nodes
from provisor.cloud.ec2.reservations import Reservation
from provisor.cloud.ec2.shapes import Shape
from provisor.cloud.ec2.site import Site
from provisor.cloud.ec2.subnets import Addresses
from provisor.cloud.provider import CloudError
from provisor.model import keys
from provisor.model.catalog import Choice, Scope
from provisor.model.instances import Failure, FailureKind, LaunchRequest
from provisor.model.template import Kubelet

_MOST_TYPES, _MOST_POOLS, _MOST_TEMPLATES = 60, 300, 10


class Recipe(NamedTuple):
    """What of a launch template depends on the instance type."""

    image: Image
    kubelet: Kubelet
    interfaces: tuple[Interface, ...]


@dataclass(frozen=True)
class Pool:
    """One type in one subnet."""

    scope: Scope
    subnet: str
    recipe: Recipe


@dataclass(frozen=True)
class Selection:
    pools: list[Pool]  # best first
    count: int  # how many of the request's instances each has addresses for
    addresses: int  # that one instance takes
    reservation: Reservation | None
    gang_group: str  # the name of the gang's own placement group, if it gets one


def select(
    request: LaunchRequest, site: Site, shapes: Mapping[str, Shape], addresses: Addresses
) -> Selection:
    """A fleet has the best choice's capacity type and reservation. If it fails, the solver chooses anew."""
    nodes, best = Nodes(site.spec, request.template.kubelet), request.choices[0]
    reservation, clustered = _reservation(site, best), _is_clustered(request, site, shapes)
    pools: dict[Scope, Pool] = {}
    types, recipes = set[str](), set[Recipe]()
    for choice in request.choices[: 1 if reservation else None]:
        shape, subnet = (
            shapes.get(choice.instance_type),
            addresses.emptiest(site.subnets.get(choice.zone, ())),
        )
        image = site.image_for(shape) if shape else None
        if not (shape and image and subnet and choice.capacity_type == best.capacity_type):
            continue
        if clustered and (choice.zone != best.zone or placement.CLUSTER not in shape.placements):
            continue
        recipe = Recipe(image, nodes.kubelet(shape), nodes.interfaces(shape, request.requests))
        if len(types | {shape.name}) <= _MOST_TYPES and len(recipes | {recipe}) <= _MOST_TEMPLATES:
            pools[Scope(*choice.place)] = Pool(Scope(*choice.place), subnet, recipe)
            types.add(shape.name)
            recipes.add(recipe)
    if not pools:
        message = (
            f"no subnet with a free address, or no image, is left for {best.instance_type} in {best.zone}"
        )
        scope = Scope(best.instance_type if site.subnets.get(best.zone) else "", best.zone)
        raise CloudError(Failure(FailureKind.CONFIG, "NotOffered", message, scope))
    need = nodes.addresses_for(request.requests, ipv6=site.cluster.ipv6)
    need += max(sum(each.type != "efa-only" for each in recipe.interfaces) for recipe in recipes) - 1
    room = {pool.subnet: addresses.free(pool.subnet) // need for pool in pools.values()}
    count = min(request.count, max(room.values()))
    if count < request.min_count:
        raise CloudError(out_of_addresses(request, need))
    kept = [pool for pool in pools.values() if room[pool.subnet] >= count][:_MOST_POOLS]
    own_group = clustered and not site.placement_group
    name = placement.name_for(site.cluster.name, request.group, best.zone) if own_group else ""
    return Selection(kept, count, need, reservation, name)


def out_of_addresses(request: LaunchRequest, need: int, *, avoided: bool = False) -> Failure:
    zone = request.choices[0].zone
    said = (
        f"no subnet in {zone} has the {need * request.count} addresses that these nodes and their pods need"
    )
    message = errors.explain(errors.SUBNET_FULL, said, "")
    return Failure(FailureKind.CONFIG, errors.SUBNET_FULL, message, Scope(zone=zone), avoided)


def _reservation(site: Site, best: Choice) -> Reservation | None:
    if best.capacity_type != keys.RESERVED_CAPACITY:
        return None
    for each in site.reservations:
        if (each.instance_type, each.zone) == best.place[:2] and best.reservation in ("", each.id):
            return each
    message = f"the reservation {best.reservation} has ended, is no longer selected, or cannot be read"
    raise CloudError(Failure(FailureKind.CAPACITY, "ReservationGone", message, Scope(*best.place)))


def _is_clustered(request: LaunchRequest, site: Site, shapes: Mapping[str, Shape]) -> bool:
    """Whether the instances go into a cluster placement group. A reservation has its own place already."""
    best, wanted = request.choices[0], site.spec.placement_group
    if best.capacity_type == keys.RESERVED_CAPACITY or not wanted:
        return False
    if site.placement_group:
        return site.placement_group.strategy == placement.CLUSTER
    shape = shapes.get(best.instance_type)
    return bool(request.group and shape and placement.CLUSTER in shape.placements)
