"""Look up what a `spec.provider` names: the cluster, subnets, security groups and images."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from provisor.cloud.ec2.aws import Aws, Json, where
from provisor.cloud.ec2.cache import Cache
from provisor.cloud.ec2.market import MarketReader
from provisor.cloud.ec2.shapes import NEURON, NVIDIA, STANDARD, Shape
from provisor.cloud.ec2.spec import FIELD, GroupTerm, ImageSpec, Spec, SubnetTerm
from provisor.cloud.provider import Clock, CloudError
from provisor.model.errors import InvalidInput
from provisor.model.instances import Failure, FailureKind
from provisor.model.values import Value

_NETWORK_SECONDS, _IMAGE_SECONDS, _FULL_SECONDS = 60.0, 300.0, 180.0
_BUILDS = (
    ("x86_64", STANDARD),
    ("x86_64", NVIDIA),
    ("x86_64", NEURON),
    ("arm64", STANDARD),
    ("arm64", NVIDIA),
)
_EKS_PARAMETER = "/aws/service/eks/optimized-ami/{kubernetes}/amazon-linux-2023/{arch}/{variant}/%s/image_id"
_EKS_RELEASE = "amazon-eks-node-al2023-{arch}-{variant}-{kubernetes}-%s"
_EKS_NAME = re.compile(rf"amazon-eks-node-al2023-\w+-({STANDARD}|{NVIDIA}|{NEURON})-")


class Cluster(Value, frozen=True):
    name: str
    version: str
    endpoint: str
    certificate: str
    cidr: str  # of Services
    vpc: str
    security_group: str

    @property
    def ipv6(self) -> bool:
        return ":" in self.cidr


class Image(Value, frozen=True):
    id: str
    arch: str
    variant: str  # empty for the user's own image, which is trusted to suit every type
    root_device: str
    root_gib: int


class Subnet(Value, frozen=True):
    id: str
    zone: str
    free: int


@dataclass(frozen=True)
class Site:
    spec: Spec
    cluster: Cluster
    subnets: Mapping[str, tuple[str, ...]]  # by zone: those that have addresses, the emptiest first
    security_groups: tuple[str, ...]
    images: tuple[Image, ...]

    def image_for(self, shape: Shape) -> Image | None:
        if self.cluster.ipv6 and not shape.nitro:
            return None
        suited = [
            each for each in self.images if each.arch == shape.arch and each.variant in (shape.variant, "")
        ]
        if shape.name.startswith("a1."):
            # AL2023's kernel panics on the first Graviton, which is often the cheapest type there is.
            suited = [each for each in suited if not each.variant]
        return max(suited, key=lambda each: bool(each.variant), default=None)


class SiteReader:
    def __init__(self, aws: Aws, cache: Cache, clock: Clock, market: MarketReader, cluster: str) -> None:
        self._aws, self._cache, self._clock, self._market, self._name = aws, cache, clock, market, cluster
        self._lock = threading.Lock()
        self._full: dict[str, float] = {}  # subnet -> until when it is passed over

    def read(self, spec: Spec) -> Site:
        """Raises InvalidInput if the spec selects nothing usable, and CloudError if AWS has never said."""
        get = self._cache.get
        cluster = get("cluster", _IMAGE_SECONDS, self._cluster)
        subnets = get("subnets", _NETWORK_SECONDS, partial(self._subnets, spec, cluster), repr(spec.subnets))
        read_groups = partial(self._security_groups, spec, cluster)
        groups = get("security-groups", _NETWORK_SECONDS, read_groups, repr(spec.security_groups))
        images = get("images", _IMAGE_SECONDS, partial(self._images, spec.image, cluster), repr(spec.image))
        zones = self._market.zones()
        by_zone = {each.zone: self._open(subnets, each.zone) for each in subnets if each.zone in zones}
        within = f"in the cluster's VPC ({cluster.vpc})"
        if not by_zone:
            raise _wrong("subnets", f"it selects no subnet of an availability zone {within}")
        if not groups:
            raise _wrong("securityGroups", f"it selects no security group {within}")
        if not images:
            raise _wrong("image", f"it selects no available image for Kubernetes {cluster.version}")
        if spec.disk.gib < (least := max(image.root_gib for image in images)):
            raise _wrong("disk.size", "it is smaller than the image", f"set it to {least}Gi or more")
        return Site(spec, cluster, by_zone, groups, images)

    def mark_full(self, subnet: str) -> None:
        with self._lock:
            self._full[subnet] = self._clock() + _FULL_SECONDS

    def _open(self, subnets: Sequence[Subnet], zone: str) -> tuple[str, ...]:
        with self._lock:
            now = self._clock()
            usable = [e for e in subnets if e.zone == zone and e.free and self._full.get(e.id, now) <= now]
        return tuple(each.id for each in sorted(usable, key=lambda each: (-each.free, each.id)))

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

    def _subnets(self, spec: Spec, cluster: Cluster) -> tuple[Subnet, ...]:
        found = {
            Subnet(each["SubnetId"], each["AvailabilityZone"], each["AvailableIpAddressCount"])
            for filters in _filters(spec.subnets, "subnet-id", cluster)
            for each in self._aws.pages("ec2:DescribeSubnets", "Subnets", Filters=filters)
            if each.get("State") == "available" and not each.get("OutpostArn")
        }
        return tuple(sorted(found, key=lambda each: each.id))

    def _security_groups(self, spec: Spec, cluster: Cluster) -> tuple[str, ...]:
        if not spec.security_groups:
            return (cluster.security_group,) if cluster.security_group else ()
        found = {
            each["GroupId"]
            for filters in _filters(spec.security_groups, "group-id", cluster)
            for each in self._aws.pages("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=filters)
        }
        return tuple(sorted(found))

    def _images(self, spec: ImageSpec, cluster: Cluster) -> tuple[Image, ...]:
        wanted = [(each, "") for each in spec.ids] if spec.ids else self._published(spec, cluster)
        if not wanted:
            return ()
        filters = [where("image-id", *sorted({each for each, _ in wanted})), where("state", "available")]
        found = self._aws.pages("ec2:DescribeImages", "Images", Filters=filters, IncludeDeprecated=True)
        described = {each["ImageId"]: each for each in found}
        if absent := [each for each, _ in wanted if each not in described]:
            # Going on without it would move its types to another image, and every such node would drift.
            raise _wrong("image", f"{absent[0]} is not an available image in {self._aws.region}")
        return tuple(_image(described[each], variant) for each, variant in wanted)

    def _published(self, spec: ImageSpec, cluster: Cluster) -> list[tuple[str, str]]:
        release = "recommended" if spec.version in (None, "latest") else _EKS_RELEASE % spec.version
        pattern, names = spec.parameter or _EKS_PARAMETER % release, {}
        for arch, variant in _BUILDS:
            name = pattern.format(arch=arch, variant=variant, kubernetes=cluster.version)
            names[name] = variant if "{variant}" in pattern else ""
        published = []
        for name, variant in names.items():
            try:
                published.append(
                    (self._aws.call("ssm:GetParameter", Name=name)["Parameter"]["Value"], variant)
                )
            except CloudError as error:
                if error.failure.code != "ParameterNotFound":
                    raise
        return published


def _filters(terms: Sequence[SubnetTerm | GroupTerm], id_filter: str, cluster: Cluster) -> list[list[Json]]:
    """One call's filters for each way to match: terms are alternatives, and a term's tags must all match."""
    ids = [term.id for term in terms if term.id]
    names = [term.name for term in terms if isinstance(term, GroupTerm) and term.name]
    ways = [[where(name, *values)] for name, values in ((id_filter, ids), ("group-name", names)) if values]
    ways += [[where(f"tag:{key}", value) for key, value in term.tags.items()] for term in terms if term.tags]
    return [[*way, where("vpc-id", cluster.vpc)] if cluster.vpc else way for way in ways]


def _image(found: Json, variant: str) -> Image:
    named, root = _EKS_NAME.match(found.get("Name", "")), found.get("RootDeviceName", "/dev/xvda")
    disks = [
        each.get("Ebs", {}) for each in found.get("BlockDeviceMappings", ()) if each["DeviceName"] == root
    ]
    size = disks[0].get("VolumeSize", 0) if disks else 0
    return Image(found["ImageId"], found["Architecture"], variant or (named[1] if named else ""), root, size)


def _wrong(field: str, cause: str, fix: str = "correct it, or check --region") -> InvalidInput:
    return InvalidInput(field=f"{FIELD}.{field}", cause=cause, fix=fix)
