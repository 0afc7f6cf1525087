"""Launch templates: named by their content, made when a launch needs one, deleted when none does."""

import base64
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Aws, Json
from provisor.cloud.ec2.errors import NO_TEMPLATE
from provisor.cloud.ec2.families import FAMILIES, Boot
from provisor.cloud.ec2.nodes import Interface, Nodes
from provisor.cloud.ec2.pools import Recipe, Selection
from provisor.cloud.ec2.reservations import BLOCK, Reservation
from provisor.cloud.ec2.site import Site
from provisor.cloud.provider import Clock, CloudError
from provisor.model.instances import LaunchRequest

VERSION = "1"  # pinned, so that a version that someone adds by hand is never launched


def resource_tags(site: Site, provisioner: str) -> dict[str, str]:
    cluster = site.cluster.name
    return {"Name": f"{cluster}/{provisioner}", **site.spec.tags, **tags.ownership(cluster, provisioner)}


def template(site: Site, selection: Selection, recipe: Recipe, request: LaunchRequest) -> Json:
    """The parameters of the call that creates it."""
    spec, own, image = site.spec, resource_tags(site, request.provisioner), recipe.image
    raid, profile = Nodes(spec, recipe.kubelet).raid, site.instance_profile
    boot = Boot(site.cluster, spec.user_data, recipe.kubelet, request.labels, request.taints, raid)
    data = {
        "ImageId": image.id,
        "IamInstanceProfile": {"Arn" if profile.startswith("arn:") else "Name": profile},
        "BlockDeviceMappings": [disk.mapping(device) for device, disk in site.disks(image).items()],
        "NetworkInterfaces": [_interface(site, each) for each in recipe.interfaces],
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": spec.metadata_tokens,
            "HttpPutResponseHopLimit": spec.metadata_hop_limit,
            "HttpProtocolIpv6": "enabled" if site.cluster.ipv6 or spec.metadata_ipv6 else "disabled",
            # An account may turn these on by default, and they forbid the slash in the cluster's tag.
            "InstanceMetadataTags": "disabled",
        },
        "Monitoring": {"Enabled": spec.detailed_monitoring},
        "TagSpecifications": tags.on(own, "network-interface"),
        "UserData": base64.b64encode(FAMILIES[spec.family].user_data(boot).encode()).decode(),
        **_placement(site, selection),
        **_reservation(site, selection.reservation),
    }
    digest = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
    return {
        "LaunchTemplateName": f"provisor/{digest}",
        "LaunchTemplateData": data,
        "TagSpecifications": tags.on(own, "launch-template"),
    }


def _interface(site: Site, interface: Interface) -> Json:
    primary, ipv6 = interface[:2] == (0, 0), site.cluster.ipv6
    settings = {
        "NetworkCardIndex": interface.card or None,
        "DeviceIndex": interface.device,
        "InterfaceType": None if interface.type == "interface" else interface.type,
        "DeleteOnTermination": True,
        "Groups": list(site.security_groups),
    }
    if primary:
        settings |= {
            "AssociatePublicIpAddress": site.spec.associate_public_ip,
            "Ipv6AddressCount": 1 if ipv6 else None,
            "Ipv6PrefixCount" if ipv6 else "Ipv4PrefixCount": site.spec.prefix_count,
        }
    return _given(settings)


def _placement(site: Site, selection: Selection) -> Json:
    if name := selection.gang_group or (selection.reservation and selection.reservation.placement_group):
        return {"Placement": {"GroupName": name}}
    return {"Placement": {"GroupId": site.placement_group.id}} if site.placement_group else {}


def _reservation(site: Site, reservation: Reservation | None) -> Json:
    if reservation is None:
        # Or it would use up an open reservation that is counted as free. Where none is counted, it may.
        avoids = {"CapacityReservationSpecification": {"CapacityReservationPreference": "none"}}
        return avoids if site.spec.reservations else {}
    target = {
        "CapacityReservationPreference": "capacity-reservations-only",
        "CapacityReservationTarget": {"CapacityReservationId": reservation.id},
    }
    market = BLOCK if reservation.block else "interruptible-capacity-reservation" * reservation.interruptible
    options = {"InstanceMarketOptions": {"MarketType": market}} if market else {}
    return {"CapacityReservationSpecification": target, **options}


def describe(aws: Aws, filters: list[Json]) -> list[Json]:
    return list(aws.pages("ec2:DescribeLaunchTemplates", "LaunchTemplates", Filters=filters, MaxResults=200))


class Templates:
    """An instance has no more need of its template once it has started, so only launches count as use."""

    def __init__(self, aws: Aws, clock: Clock, cluster: str, idle_seconds: float) -> None:
        self._aws, self._clock, self._cluster, self._idle_seconds = aws, clock, cluster, idle_seconds
        # Held across calls, so that a template is never deleted between being made and being used.
        self._lock = threading.Lock()
        self._used_at: dict[str, float] = {}  # those known to exist
        self._users: Counter[str] = Counter()

    @contextmanager
    def using(self, wanted: Mapping[str, Json]) -> Iterator[None]:
        with self._lock:
            for name in wanted.keys() - self._used_at.keys():
                self._create(wanted[name])
                self._used_at[name] = self._clock()
            self._users.update(wanted.keys())
        try:
            yield
        finally:
            with self._lock:
                self._users -= Counter(wanted.keys())
                self._used_at |= {name: self._clock() for name in wanted if name in self._used_at}

    def forget(self, wanted: Mapping[str, Json]) -> None:
        with self._lock:
            self._used_at = {name: at for name, at in self._used_at.items() if name not in wanted}

    def tidy(self) -> None:
        failures = []
        for found in describe(self._aws, tags.owned_by(self._cluster)):
            try:
                if tags.is_ours(found, self._cluster):
                    self._delete_if_idle(found["LaunchTemplateName"])
            except CloudError as error:
                if error.failure.code not in NO_TEMPLATE:
                    failures.append(error)
        if failures:
            raise failures[0]

    def _delete_if_idle(self, name: str) -> None:
        with self._lock:
            recent = name in self._used_at and self._used_at[name] + self._idle_seconds > self._clock()
            if not recent and not self._users[name]:
                self._used_at.pop(name, None)
                self._aws.call("ec2:DeleteLaunchTemplate", LaunchTemplateName=name)

    def _create(self, parameters: Json) -> None:
        try:
            self._aws.call("ec2:CreateLaunchTemplate", **parameters)
        except CloudError as error:
            if error.failure.code != "InvalidLaunchTemplateName.AlreadyExistsException":
                raise


def _given(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if value is not None}
