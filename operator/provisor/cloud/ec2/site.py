"""Look up what a `spec.provider` names: the cluster, its network, images, role and reservations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from provisor.cloud.ec2 import placement, reservations
from provisor.cloud.ec2.aws import Aws, Json, where
from provisor.cloud.ec2.cache import Cache
from provisor.cloud.ec2.disks import Disk
from provisor.cloud.ec2.families import Cluster
from provisor.cloud.ec2.images import Image, read_images
from provisor.cloud.ec2.market import MarketReader
from provisor.cloud.ec2.reservations import Reservation
from provisor.cloud.ec2.shapes import Shape
from provisor.cloud.ec2.spec import GroupTerm, Spec, SubnetTerm, wrong
from provisor.cloud.ec2.subnets import Addresses
from provisor.cloud.provider import CloudError
from provisor.model.instances import Failure, FailureKind

_NETWORK_SECONDS, _IMAGE_SECONDS, _RESERVATION_SECONDS = 60.0, 300.0, 30.0


@dataclass(frozen=True)
class Site:
    spec: Spec
    cluster: Cluster
    subnets: Mapping[str, tuple[str, ...]]  # by zone: those that have addresses
    security_groups: tuple[str, ...]
    images: tuple[Image, ...]
    instance_profile: str
    placement_group: placement.Group | None
    reservations: tuple[Reservation, ...]
    remarks: tuple[str, ...]  # on what it selects and cannot have

    def image_for(self, shape: Shape) -> Image | None:
        if self.cluster.ipv6 and not shape.nitro:
            return None
        if self.placement_group and self.placement_group.strategy not in shape.placements:
            return None
        suited = [
            each for each in self.images if each.arch == shape.arch and each.variant in (shape.variant, "")
        ]
        if shape.name.startswith("a1.") and self.spec.family == "AL2023":
            # AL2023's kernel panics on the first Graviton, which is often the cheapest type there is.
            suited = [each for each in suited if not each.variant]
        return max(suited, key=lambda each: bool(each.variant), default=None)

    def disks(self, image: Image) -> dict[str, Disk]:
        """By device. Those that only the image names are listed too, so that they are encrypted."""
        main = self.spec.image_family.data_device or image.root_device
        plain = Disk.model_construct(kms_key_id=self.spec.disk.kms_key_id)
        further = {each.device: each for each in self.spec.disks}
        return {image.root_device: plain, **further, main: self.spec.disk}


class SiteReader:
    def __init__(
        self, aws: Aws, cache: Cache, addresses: Addresses, market: MarketReader, cluster: str
    ) -> None:
        self._aws, self._cache, self._addresses, self._market, self._name = (
            aws,
            cache,
            addresses,
            market,
            cluster,
        )

    def read(self, spec: Spec) -> Site:
        """Raises InvalidInput if the spec selects nothing usable, and CloudError if AWS has never said."""
        get, family = self._cache.get, spec.image_family
        cluster = get("cluster", _IMAGE_SECONDS, self._cluster)
        subnets = get("subnets", _NETWORK_SECONDS, partial(self._subnets, spec, cluster), repr(spec.subnets))
        read_groups = partial(self._security_groups, spec, cluster)
        groups = get("security-groups", _NETWORK_SECONDS, read_groups, repr(spec.security_groups))
        find_images = partial(read_images, self._aws, spec.image, family, cluster)
        images = get("images", _IMAGE_SECONDS, find_images, (family.name, repr(spec.image)))
        by_zone = {
            zone: tuple(
                sorted(key for key, its in subnets.items() if its == zone and self._addresses.is_open(key))
            )
            for zone in sorted(self._market.zones().keys() & subnets.values())
        }
        within = f"in the cluster's VPC ({cluster.vpc})"
        if not by_zone:
            raise wrong("subnets", f"it selects no subnet of an availability zone {within}")
        if not groups:
            raise wrong("securityGroups", f"it selects no security group {within}")
        if not images:
            raise wrong(
                "image", f"it selects no available image of {family.name} for Kubernetes {cluster.version}"
            )
        profile = spec.instance_profile or get(
            "instance-profiles", _IMAGE_SECONDS, partial(self._profile, spec.role), spec.role
        )
        named, group = spec.placement_group, None
        if named and not named.per_gang:
            group = get(
                "placement-groups",
                _IMAGE_SECONDS,
                partial(placement.read_group, self._aws, named),
                repr(named),
            )
        site = Site(
            spec, cluster, by_zone, groups, images, profile, group, *self._reservations(spec, by_zone)
        )
        for image in images:
            _check_disks(site, image)
        return site

    def _reservations(
        self, spec: Spec, zones: Mapping[str, object]
    ) -> tuple[tuple[Reservation, ...], tuple[str, ...]]:
        def read() -> tuple[Reservation, ...]:
            found = self._aws.pages(
                "ec2:DescribeCapacityReservations", "CapacityReservations", MaxResults=1000
            )
            return tuple(sorted(map(reservations.read_reservation, found), key=lambda each: each.id))

        if not spec.reservations:
            return (), ()
        try:
            found = self._cache.get("reservations", _RESERVATION_SECONDS, read, optional=True)
        except CloudError as error:
            return (), (f"no reservation is used: {error}",)
        chosen, remarks = reservations.select(spec.reservations, found, zones)
        return chosen, tuple(remarks)

    def _profile(self, role: str) -> str:
        name = role.rpartition("/")[2]
        try:
            found = list(
                self._aws.pages("iam:ListInstanceProfilesForRole", "InstanceProfiles", RoleName=name)
            )
        except CloudError as error:
            if error.failure.code == "NoSuchEntity":
                raise wrong("role", f"this account has no role {name}", "correct it") from None
            raise
        if not found:
            create = f"aws iam create-instance-profile --instance-profile-name {name}"
            add = f"aws iam add-role-to-instance-profile --instance-profile-name {name} --role-name {name}"
            raise wrong(
                "role",
                f"{name} is in no instance profile, and provisor writes nothing to IAM",
                f"run: {create} && {add}",
            )
        # Karpenter deletes its profile with its class, and EKS one with its node group.
        best = min(found, key=lambda each: (_is_managed(each), each["InstanceProfileName"]))
        return str(best["InstanceProfileName"])

    def _cluster(self) -> Cluster:
        found = self._aws.call("eks:DescribeCluster", name=self._name)["cluster"]
        network, vpc = found.get("kubernetesNetworkConfig", {}), found.get("resourcesVpcConfig", {})
        cluster = Cluster(
            self._name,
            found.get("version", ""),
            found.get("endpoint", ""),
            found.get("certificateAuthority", {}).get("data", ""),
            network.get("serviceIpv6Cidr") or network.get("serviceIpv4Cidr", ""),
            vpc.get("vpcId", ""),
            vpc.get("clusterSecurityGroupId", ""),
        )
        if not (cluster.version and cluster.endpoint and cluster.certificate and cluster.cidr):
            message = (
                f"the cluster {self._name} has no endpoint or service range yet; wait until it is ACTIVE"
            )
            raise CloudError(Failure(FailureKind.CONFIG, "ClusterNotActive", message))
        return cluster

    def _subnets(self, spec: Spec, cluster: Cluster) -> dict[str, str]:
        """Each one's zone."""
        found = [
            each
            for filters in _filters(spec.subnets, "subnet-id", cluster)
            for each in self._aws.pages("ec2:DescribeSubnets", "Subnets", Filters=filters)
            if each.get("State") == "available" and not each.get("OutpostArn")
        ]
        self._addresses.listed({each["SubnetId"]: each["AvailableIpAddressCount"] for each in found})
        return {each["SubnetId"]: each["AvailabilityZone"] for each in found}

    def _security_groups(self, spec: Spec, cluster: Cluster) -> tuple[str, ...]:
        if not spec.security_groups:
            return (cluster.security_group,) if cluster.security_group else ()
        found = {
            each["GroupId"]
            for filters in _filters(spec.security_groups, "group-id", cluster)
            for each in self._aws.pages("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=filters)
        }
        return tuple(sorted(found))


def _is_managed(profile: Json) -> bool:
    name, path = str(profile["InstanceProfileName"]), str(profile.get("Path"))
    return path.startswith("/karpenter/") or name.startswith("eks-") or name.rpartition("_")[2].isdigit()


def _check_disks(site: Site, image: Image) -> None:
    disks = site.disks(image)
    for index, disk in enumerate(site.spec.disks):
        if disks[disk.device] is not disk:
            raise wrong(
                f"disks[{index}].device", f"{disk.device} holds the kubelet's files", "set it under disk"
            )
        if not (disk.gib or disk.snapshot_id or disk.device in (image.root_device, *image.disks)):
            raise wrong(f"disks[{index}].size", "it is missing", "set it, or a snapshotId")
    for device, each in disks.items():
        if each.gib and each.gib < (least := image.disks.get(device, 0)):
            field = "disk" if each is site.spec.disk else f"disks ({device})"
            raise wrong(f"{field}.size", "it is smaller than the image", f"set it to {least}Gi or more")


def _filters(terms: Sequence[SubnetTerm | GroupTerm], id_filter: str, cluster: Cluster) -> list[list[Json]]:
    """One call's filters for each way to match: terms are alternatives, and a term's tags must all match."""
    ids = [term.id for term in terms if term.id]
    names = [term.name for term in terms if isinstance(term, GroupTerm) and term.name]
    ways = [[where(name, *values)] for name, values in ((id_filter, ids), ("group-name", names)) if values]
    ways += [[where(f"tag:{key}", value) for key, value in term.tags.items()] for term in terms if term.tags]
    return [[*way, where("vpc-id", cluster.vpc)] if cluster.vpc else way for way in ways]
