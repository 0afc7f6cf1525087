"""The CreateFleet call for a launch, and what its answer means. Pure."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from provisor.cloud.ec2 import errors, tags, templates
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.instances import provider_id
from provisor.cloud.ec2.pools import Pool, Selection
from provisor.cloud.ec2.reservations import BLOCK, Reservation
from provisor.cloud.ec2.site import Site
from provisor.model import keys
from provisor.model.instances import Instance, LaunchRequest

ACTION = "ec2:CreateFleet"
MOST_MINIMUM, _MOST_TAGS = 1000, 50


@dataclass(frozen=True)
class Fleet:
    request: LaunchRequest
    site: Site
    selection: Selection
    templates: Mapping[str, Json]  # by name
    parameters: Json

    def instances(self, answer: Json, now: float) -> Iterator[Instance]:
        """Raises LookupError for an answer that does not say where an instance is."""
        request, reservation = self.request, self.selection.reservation
        for entry in answer.get("Instances", ()):
            pools = self._pools_of(entry)
            if len(pools) != 1:
                raise LookupError(entry.get("InstanceIds"))
            place = pools[0].scope
            for each in entry["InstanceIds"]:
                yield Instance(
                    each,
                    request.id,
                    request.provisioner,
                    place.instance_type,
                    place.zone,
                    place.capacity_type,
                    provider_id(place.zone, each),
                    now,
                    image=pools[0].recipe.image.id,
                    reservation=reservation.id if reservation else "",
                )

    def refusals(self, answer: Json) -> Iterator[tuple[str, str, Pool]]:
        """The code and message for each pool that was refused."""
        for entry in answer.get("Errors", ()):
            code = entry.get("ErrorCode") or "UnknownError"
            message = errors.explain(code, entry.get("ErrorMessage", ""), f"{ACTION} and ec2:RunInstances")
            for pool in self._pools_of(entry) or self.selection.pools:
                yield code, message, pool

    def _pools_of(self, entry: Json) -> list[Pool]:
        said = {**entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}), **entry}
        return [
            pool
            for pool in self.selection.pools
            if said.get("InstanceType") in (None, pool.scope.instance_type)
            and said.get("SubnetId") in (None, pool.subnet)
            and said.get("AvailabilityZone") in (None, pool.scope.zone)
        ]


def plan_fleet(
    request: LaunchRequest, site: Site, selection: Selection, own_spot_prices: bool, cluster_uid: str = ""
) -> Fleet:
    pools, reservation = selection.pools, selection.reservation
    capacity_type = pools[0].scope.capacity_type
    spot = capacity_type == keys.SPOT
    # AWS knows which spot pools are about to be reclaimed, but not what the user pays for them.
    ranked = not spot or own_spot_prices
    strategy = "capacity-optimized-prioritized" if own_spot_prices else "price-capacity-optimized"
    options: Json = {"AllocationStrategy": strategy if spot else "prioritized"}
    if request.min_count > 1:
        # EC2 promises a minimum only within one zone or for one type.
        one_zone = len({pool.scope.zone for pool in pools}) == 1
        options["SingleAvailabilityZone" if one_zone else "SingleInstanceType"] = True
        options["MinTargetCapacity"] = min(request.min_count, MOST_MINIMUM)
    needed, configs = {}, []
    for recipe in dict.fromkeys(pool.recipe for pool in pools):
        template = templates.template(site, selection, recipe, request)
        name = template["LaunchTemplateName"]
        needed[name] = template
        overrides = [
            {
                "InstanceType": pool.scope.instance_type,
                "SubnetId": pool.subnet,
                "AvailabilityZone": pool.scope.zone,
            }
            | ({"Priority": float(rank)} if ranked else {})
            for rank, pool in enumerate(pools)
            if pool.recipe == recipe
        ]
        reference = {"LaunchTemplateName": name, "Version": templates.VERSION}
        configs.append({"LaunchTemplateSpecification": reference, "Overrides": overrides})
    own = templates.resource_tags(site, request.provisioner) | {tags.LAUNCH: request.id}
    own |= {tags.CLUSTER_UID: cluster_uid} if cluster_uid else {}
    if reservation:
        own[tags.RESERVATION] = reservation.id
        # The tag Name is ours only by default, and there may be no room for it.
        own = own if len(own) <= _MOST_TAGS else {key: value for key, value in own.items() if key != "Name"}
    parameters = {
        "Type": "instant",
        "ClientToken": hashlib.sha256(f"{site.cluster.name}/{request.id}".encode()).hexdigest(),
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": selection.count,
            "DefaultTargetCapacityType": _bought_as(reservation) if reservation else capacity_type,
        },
        **({"SpotOptions" if spot else "OnDemandOptions": options} if _takes_options(reservation) else {}),
        "LaunchTemplateConfigs": configs,
        "TagSpecifications": tags.on(own, "instance", "volume", "fleet"),
    }
    return Fleet(request, site, selection, needed, parameters)


def _bought_as(reservation: Reservation) -> str:
    return (
        BLOCK if reservation.block else "reserved-capacity" if reservation.interruptible else keys.ON_DEMAND
    )


def _takes_options(reservation: Reservation | None) -> bool:
    return reservation is None or _bought_as(reservation) == keys.ON_DEMAND
