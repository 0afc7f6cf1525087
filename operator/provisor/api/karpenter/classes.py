"""EC2NodeClasses and AWSNodeTemplates, which become the EC2 provider's settings and the kubelet's."""

from provisor.api.karpenter.findings import Fields
from provisor.api.wire import Body

_FAMILY = "AL2023"
_KUBELET = ("maxPods", "podsPerCore", "kubeReserved", "systemReserved", "evictionHard", "clusterDNS")
_DISK = {"volumeSize": "size", "volumeType": "type", "iops": "", "throughput": "", "kmsKeyID": "kmsKeyId"}
_FIXED_DISK = {"encrypted": True, "deleteOnTermination": True}
_FIXED_METADATA = {"httpEndpoint": "enabled", "httpTokens": "required", "httpProtocolIPv6": "disabled"}
_ID_KEYS = ("aws-ids", "aws::ids")


def convert_kubelet(fields: Fields, spec: Body) -> None:
    kubelet: Body = {}
    for name in _KUBELET:
        fields.keep(name, kubelet)
    if kubelet:
        spec["kubeletConfiguration"] = spec.get("kubeletConfiguration", {}) | kubelet
    # The rest does not change what a node holds.
    fields.plans = False


def convert_class(fields: Fields, status: object, spec: Body, *, old: bool, profile: str) -> None:
    provider: Body = {}
    fields.take("apiVersion")
    fields.take("kind")
    for name, into, keys in (
        ("subnet", "subnets", ("id",)),
        ("securityGroup", "securityGroups", ("id", "name")),
    ):
        if terms := _old_selector(fields, f"{name}Selector") + _terms(fields, f"{name}SelectorTerms", keys):
            provider[into] = terms
    fields.keep("instanceProfile", provider)
    if profile and "instanceProfile" not in provider:
        provider["instanceProfile"] = profile
        fields.changed("role" if fields.take("role") else "instanceProfile", f"the profile {profile} is used")
    elif fields.take("role") is not None:
        _role(fields, status, provider)
    _image(fields, provider, old)
    _disk(fields, provider)
    fields.keep("tags", provider)
    fields.keep("userData", provider)
    fields.keep("associatePublicIPAddress", provider, "associatePublicIP")
    fields.keep("detailedMonitoring", provider)
    metadata = fields.child("metadataOptions")
    metadata.keep("httpPutResponseHopLimit", provider, "metadataHopLimit")
    _fixed(metadata, _FIXED_METADATA)
    if fields.take("instanceStorePolicy") is not None:
        fields.lost("instanceStorePolicy", "instance disks are not used for ephemeral storage")
    convert_kubelet(fields.child("kubelet", plans=True), spec)
    spec["provider"] = provider


def _terms(fields: Fields, name: str, keys: tuple[str, ...]) -> list[Body]:
    terms = []
    for each in fields.items(name):
        term: Body = {}
        for key in ("tags", *keys):
            each.keep(key, term)
        if term:
            terms.append(term)
    return terms


def _old_selector(fields: Fields, name: str) -> list[Body]:
    selector = fields.take(name, dict)
    if not selector:
        return []
    fields.changed(name, "becomes a list of terms")
    ids = [each.strip() for key in _ID_KEYS if key in selector for each in str(selector[key]).split(",")]
    return [{"id": each} for each in ids] or [{"tags": selector}]


def _role(fields: Fields, status: object, provider: Body) -> None:
    advice = "create an instance profile for the role, and give it with --instance-profile"
    if isinstance(status, dict) and (profile := status.get("instanceProfile")):
        provider["instanceProfile"] = profile
        fields.changed(
            "role", f"Karpenter's profile {profile} is used, and goes with the class; before then, {advice}"
        )
    else:
        fields.lost("role", f"provisor writes nothing to IAM; {advice}")


def _image(fields: Fields, provider: Body, old: bool) -> None:
    only = f"only {_FAMILY} images are launched"
    family = fields.take("amiFamily", str)
    if family == _FAMILY:
        fields.kept("amiFamily")
    elif family:
        fields.lost("amiFamily", f"{only}, not {family}")
    elif old:
        fields.changed("amiFamily", f"the old default, AL2, becomes {_FAMILY}")
    ids = []
    for term in fields.items("amiSelectorTerms"):
        if alias := term.take("alias", str):
            name, _, version = alias.partition("@")
            if name == _FAMILY.lower():
                provider["image"] = {"version": version or "latest"}
                term.kept("alias", "as image.version")
            else:
                term.lost("alias", f"{only}, not {name}")
        elif family == _FAMILY and "ssmParameter" in term and "image" not in provider:
            term.keep("ssmParameter", provider.setdefault("image", {}), "parameter")
        elif family == _FAMILY and "id" in term:
            ids.append(term.take("id", str))
            term.kept("id", "as image.ids")
        else:
            term.take_rest()
            term.lost("", f"images are not searched for; list {_FAMILY} ones in provider.image.ids")
    if ids:
        provider["image"] = {"ids": ids}


def _disk(fields: Fields, provider: Body) -> None:
    for mapping in fields.items("blockDeviceMappings"):
        device, root = mapping.take("deviceName", str), mapping.take("rootVolume", bool)
        if "disk" in provider or not (root or device == "/dev/xvda"):
            mapping.take_rest()
            mapping.lost("", "a node has only its root disk")
            continue
        ebs, provider["disk"] = mapping.child("ebs"), {}
        for name, as_name in _DISK.items():
            ebs.keep(name, provider["disk"], as_name)
        _fixed(ebs, _FIXED_DISK)


def _fixed(fields: Fields, values: Body) -> None:
    """Settings that have one value here."""
    for name, ours in values.items():
        theirs, shown = fields.take(name), str(ours).lower()
        if theirs == ours:
            fields.kept(name, f"always {shown}")
        elif theirs is not None:
            fields.lost(name, f"it is always {shown}")
