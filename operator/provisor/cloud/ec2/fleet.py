"""The CreateFleet call for a launch, and what its answer means. Pure."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from provisor.cloud.ec2 import errors, tags, templates
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.instances import provider_id
from provisor.cloud.ec2.shapes import Shape
from provisor.cloud.ec2.site import Image, Site
from provisor.cloud.ec2.userdata import user_data
from provisor.model import keys
from provisor.model.catalog import Scope
from provisor.model.instances import Instance, LaunchRequest

ACTION = "ec2:CreateFleet"
MOST_TYPES, MOST_OVERRIDES, MOST_MINIMUM = 60, 300, 1000


@dataclass(frozen=True)
class Pool:
    """One type in one subnet."""

    scope: Scope
    subnet: str
    image: Image


@dataclass(frozen=True)
class Fleet:
    request: LaunchRequest
    site: Site
    pools: Sequence[Pool]  # best first
    templates: Mapping[str, Json]  # by name
    parameters: Json

    def instances(self, answer: Json, now: float) -> Iterator[Instance]:
        """Raises LookupError for an answer that does not say where an instance is."""
        request = self.request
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
                    image=pools[0].image.id,
                )

    def refusals(self, answer: Json) -> Iterator[tuple[str, str, Pool]]:
        """The code and message for each pool that was refused."""
        for entry in answer.get("Errors", ()):
            code = entry.get("ErrorCode") or "UnknownError"
            message = errors.explain(code, entry.get("ErrorMessage", ""), f"{ACTION} and ec2:RunInstances")
            for pool in self._pools_of(entry) or self.pools:
                yield code, message, pool

    def _pools_of(self, entry: Json) -> list[Pool]:
        said = {**entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}), **entry}
        return [
            pool
            for pool in self.pools
            if said.get("InstanceType") in (None, pool.scope.instance_type)
            and said.get("SubnetId") in (None, pool.subnet)
            and said.get("AvailabilityZone") in (None, pool.scope.zone)
        ]


def choose_pools(request: LaunchRequest, site: Site, shapes: Mapping[str, Shape]) -> list[Pool]:
    """A fleet has one capacity type: the best choice's. If it fails, the solver chooses again."""
    pools: dict[Scope, Pool] = {}
    types: set[str] = set()
    for choice in request.choices:
        shape, subnets = shapes.get(choice.instance_type), site.subnets.get(choice.zone)
        image = site.image_for(shape) if shape else None
        alike = choice.capacity_type == request.choices[0].capacity_type
        if image and subnets and alike and (choice.instance_type in types or len(types) < MOST_TYPES):
            scope = Scope(choice.instance_type, choice.zone, choice.capacity_type)
            pools[scope] = Pool(scope, subnets[0], image)
            types.add(choice.instance_type)
    return list(pools.values())[:MOST_OVERRIDES]


def plan_fleet(
    request: LaunchRequest, site: Site, pools: Sequence[Pool], own_spot_prices: bool, cluster_uid: str = ""
) -> Fleet:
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
    text = user_data(
        site.cluster, site.spec.user_data, request.template.kubelet, request.labels, request.taints
    )
    needed, configs = {}, []
    for image in dict.fromkeys(pool.image for pool in pools):
        template = templates.template(site, image, request.provisioner, text)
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
            if pool.image == image
        ]
        reference = {"LaunchTemplateName": name, "Version": templates.VERSION}
        configs.append({"LaunchTemplateSpecification": reference, "Overrides": overrides})
    own = templates.resource_tags(site, request.provisioner) | {tags.LAUNCH: request.id}
    own |= {tags.CLUSTER_UID: cluster_uid} if cluster_uid else {}
    parameters = {
        "Type": "instant",
        "ClientToken": hashlib.sha256(f"{site.cluster.name}/{request.id}".encode()).hexdigest(),
        "TargetCapacitySpecification": {
            "TotalTargetCapacity": request.count,
            "DefaultTargetCapacityType": capacity_type,
        },
        "SpotOptions" if spot else "OnDemandOptions": options,
        "LaunchTemplateConfigs": configs,
        "TagSpecifications": tags.on(own, "instance", "volume", "fleet"),
    }
    return Fleet(request, site, pools, needed, parameters)
