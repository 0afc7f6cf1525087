"""EC2NodeClasses and AWSNodeTemplates, which become the EC2 provider's settings and the kubelet's."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from provisor.api.karpenter.disks import convert_disks
from provisor.api.karpenter.findings import Fields
from provisor.api.karpenter.images import AL2, CUSTOM, DEFAULT, convert_image
from provisor.api.wire import Body
from provisor.model.errors import InvalidInput
from provisor.model.keys import REDACTED

_KUBELET = ("maxPods", "podsPerCore", "kubeReserved", "systemReserved", "evictionHard", "clusterDNS")
_KUBELET_AT_LAUNCH = (
    "evictionSoft",
    "evictionSoftGracePeriod",
    "evictionMaxPodGracePeriod",
    "imageGCHighThresholdPercent",
    "imageGCLowThresholdPercent",
    "cpuCFSQuota",
)
_RESERVATION = {"id": "", "tags": "", "ownerID": "owner", "instanceMatchCriteria": "match"}
_INTERFACE = {"networkCardIndex": "card", "deviceIndex": "device", "interfaceType": "type"}
_SOURCES = {
    "subnets": "subnetSelectorTerms",
    "securityGroups": "securityGroupSelectorTerms",
    "image": "amiSelectorTerms",
    "disk": "blockDeviceMappings",
    "disks": "blockDeviceMappings",
    "reservations": "capacityReservationSelectorTerms",
    "placementGroup": "placementGroupSelector",
    "associatePublicIP": "associatePublicIPAddress",
}
_BOOTSTRAP = "/etc/eks/bootstrap.sh"
_ID_KEYS = ("aws-ids", "aws::ids")


class Options(NamedTuple):
    profile: str = ""  # the instance profile to use in place of a class's role
    check: Callable[[Body], object] = lambda _: (
        None
    )  # raises InvalidInput for a provider that would be refused


def convert_kubelet(fields: Fields, spec: Body) -> None:
    kubelet: Body = {}
    for name in _KUBELET:
        fields.keep(name, kubelet)
    # The rest does not change what a node holds.
    fields.plans = False
    for name in _KUBELET_AT_LAUNCH:
        fields.keep(name, kubelet)
    if kubelet:
        spec["kubeletConfiguration"] = spec.get("kubeletConfiguration", {}) | kubelet


def convert_class(fields: Fields, status: object, spec: Body, options: Options, *, old: bool) -> None:
    provider: Body = {}
    fields.take("apiVersion")
    fields.take("kind")
    for name, into, keys in (
        ("subnet", "subnets", ("id",)),
        ("securityGroup", "securityGroups", ("id", "name")),
    ):
        if terms := _old_selector(fields, f"{name}Selector") + _renamed(
            fields, f"{name}SelectorTerms", dict.fromkeys(("tags", *keys), "")
        ):
            provider[into] = terms
    _identity(fields, status, provider, options.profile)
    family = convert_image(fields, provider, old=old)
    convert_disks(fields, provider, family)
    fields.keep("tags", provider)
    _user_data(fields, provider, family)
    fields.keep("associatePublicIPAddress", provider, "associatePublicIP")
    fields.keep("detailedMonitoring", provider)
    fields.keep("ipPrefixCount", provider, "prefixCount")
    fields.keep("placementGroupSelector", provider, "placementGroup")
    for name, into, names in (
        ("capacityReservationSelectorTerms", "reservations", _RESERVATION),
        ("networkInterfaces", "networkInterfaces", _INTERFACE),
    ):
        if entries := _renamed(fields, name, names):
            provider[into] = entries
    _metadata(fields.child("metadataOptions"), provider)
    if family == CUSTOM and ("kubelet" in fields or "kubeletConfiguration" in spec):
        fields.changed(
            "kubelet", "with a Custom family it sizes the nodes, and the user data has to apply it"
        )
    convert_kubelet(fields.child("kubelet", plans=True), spec)
    spec["provider"] = provider
    try:
        options.check(provider)
    except InvalidInput as error:
        name = re.split(r"[.\[]", error.field.removeprefix("spec.provider."))[0]
        fields.refused(_SOURCES.get(name, name), str(error))


def _renamed(fields: Fields, name: str, names: Mapping[str, str]) -> list[Body]:
    entries = []
    for each in fields.items(name):
        entry: Body = {}
        for key, as_name in names.items():
            each.keep(key, entry, as_name)
        if entry:
            entries.append(entry)
    return entries


def _old_selector(fields: Fields, name: str) -> list[Body]:
    selector = fields.take(name, dict)
    if not selector:
        return []
    fields.changed(name, "becomes a list of terms")
    ids = [each.strip() for key in _ID_KEYS if key in selector for each in str(selector[key]).split(",")]
    return [{"id": each} for each in ids] or [{"tags": selector}]


def _identity(fields: Fields, status: object, provider: Body, profile: str) -> None:
    fields.keep("instanceProfile", provider)
    role = fields.take("role", str)
    if "instanceProfile" in provider:
        if role:
            fields.changed("role", "instanceProfile is used")
    elif profile:
        provider["instanceProfile"] = profile
        fields.changed("role" if role else "instanceProfile", f"the profile {profile} is used")
    elif role and isinstance(status, dict) and (theirs := status.get("instanceProfile")):
        provider["instanceProfile"] = theirs
        advice = "before then, create another for the role and give it with --instance-profile"
        fields.changed("role", f"Karpenter's profile {theirs} is used, and goes with the class; {advice}")
    elif role:
        provider["role"] = role
        advice = "Karpenter deletes its own with the class, so create another before then"
        fields.changed("role", f"an instance profile that has the role is looked up; {advice}")


def _user_data(fields: Fields, provider: Body, family: str) -> None:
    if (text := fields.take("userData", str)) is None:
        return
    if text.startswith(REDACTED):
        fields.lost("userData", "a dump leaves it out; add the output of kubectl get ec2nodeclasses -o yaml")
        return
    provider["userData"] = text
    if family == DEFAULT and _BOOTSTRAP in text:
        fields.changed(
            "userData", f"{_BOOTSTRAP} only fails on {DEFAULT}; nodeadm joins the node all the same"
        )
    elif family == AL2 and _BOOTSTRAP in text:
        fields.changed(
            "userData", f"it calls {_BOOTSTRAP} before provisor does, so pods may land early; remove that"
        )
    elif family:
        fields.kept("userData")
    else:
        fields.lost("userData", "it is written for a family that is not launched")


def _metadata(fields: Fields, provider: Body) -> None:
    fields.keep("httpPutResponseHopLimit", provider, "metadataHopLimit")
    fields.fixed("httpEndpoint", "enabled")
    for name, as_name, default, meanings in (
        ("httpTokens", "metadataTokens", "required", {"optional": "optional"}),
        ("httpProtocolIPv6", "metadataIPv6", "disabled", {"enabled": True}),
    ):
        if (value := fields.take(name, str)) in meanings:
            provider[as_name] = meanings[value]
            fields.kept(name, f"as {as_name}")
        elif value == default:
            fields.kept(name, "the default")
        elif value is not None:
            fields.lost(name, f"it is {default} or {next(iter(meanings))}")
