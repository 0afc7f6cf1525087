"""Find the images that `spec.provider.image` selects, and which types each one serves."""

import re
from collections.abc import Iterator

from provisor.cloud.ec2.aws import Aws, Json, where
from provisor.cloud.ec2.families import FAMILIES, Cluster, Family
from provisor.cloud.ec2.shapes import BUILDS, NEURON, NVIDIA, STANDARD
from provisor.cloud.ec2.spec import ImageSpec, ImageTerm, wrong
from provisor.cloud.provider import CloudError
from provisor.model.values import FrozenMap, Value

# Without an owner, a name would match what anyone has published under it.
_TRUSTED_OWNERS = ["self", "amazon"]


class Image(Value, frozen=True):
    id: str
    arch: str
    variant: str  # empty for the user's own image, which is trusted to suit every type
    root_device: str
    disks: FrozenMap[int]  # by device, the GiB that it needs at least


def read_images(aws: Aws, spec: ImageSpec, family: Family, cluster: Cluster) -> tuple[Image, ...]:
    """Where several suit a type, the first is used."""
    if spec.terms:
        found = [each for term in spec.terms for each in _matching(aws, term, family, cluster)]
        found.sort(key=lambda each: (each[0].get("CreationDate", ""), each[0]["ImageId"]), reverse=True)
    elif spec.ids:
        found = _described(aws, [(each, "") for each in spec.ids])
    elif spec.parameter:
        found = _published(aws, _expanded(spec.parameter, cluster))
    else:
        found = _published(aws, family.parameters(spec.version or "latest", cluster.version))
    images: dict[tuple[str, str], Image] = {}
    for described, variant in found:
        _check_family(described, family)
        for each in (variant,) if variant else _variants(described):
            images.setdefault((described["Architecture"], each), _image(described, each))
    return tuple(images.values())


def _expanded(pattern: str, cluster: Cluster) -> list[tuple[str, str]]:
    return [
        (
            pattern.format(arch=arch, variant=variant, kubernetes=cluster.version),
            variant * ("{variant}" in pattern),
        )
        for arch, variant in BUILDS
    ]


def _matching(aws: Aws, term: ImageTerm, family: Family, cluster: Cluster) -> Iterator[tuple[Json, str]]:
    if term.id:
        yield from _described(aws, [(term.id, "")])
    elif term.parameter:
        yield from _published(aws, _expanded(term.parameter, cluster))
    else:
        filters = [where(f"tag:{key}", value) for key, value in (term.tags or {}).items()]
        filters += [where("state", "available"), *([where("name", term.name)] if term.name else [])]
        # Only this account's own tags can be seen, so they vouch for an image by themselves.
        owners = [term.owner] if term.owner else [] if term.tags else _TRUSTED_OWNERS
        asked = {"Filters": filters, "MaxResults": 1000, **({"Owners": owners} if owners else {})}
        for each in aws.pages("ec2:DescribeImages", "Images", **asked):
            publisher, version = _publisher(each)
            # A pattern often matches the images of every Kubernetes version.
            suits = (publisher in (None, family) or family.name == "Custom") and version in (
                None,
                cluster.version,
            )
            if suits or "*" not in (term.name or "*"):
                yield each, ""


def _published(aws: Aws, names: list[tuple[str, str]]) -> list[tuple[Json, str]]:
    ids = {}
    for name in dict(names):
        try:
            ids[name] = aws.call("ssm:GetParameter", Name=name)["Parameter"]["Value"]
        except CloudError as error:
            if error.failure.code != "ParameterNotFound":
                raise
    return _described(aws, [(ids[name], variant) for name, variant in names if name in ids])


def _described(aws: Aws, wanted: list[tuple[str, str]]) -> list[tuple[Json, str]]:
    if not wanted:
        return []
    filters = [where("image-id", *sorted({each for each, _ in wanted})), where("state", "available")]
    found = aws.pages("ec2:DescribeImages", "Images", Filters=filters, IncludeDeprecated=True)
    described = {each["ImageId"]: each for each in found}
    if absent := [each for each, _ in wanted if each not in described]:
        # Going on without it would move its types to another image, and every such node would drift.
        raise wrong("image", f"{absent[0]} is not an available image in {aws.region}")
    return [(described[each], variant) for each, variant in wanted]


def _named(described: Json) -> tuple[Family, re.Match[str]] | None:
    matches = ((each, re.match(each.image_name, described.get("Name") or "?")) for each in FAMILIES.values())
    return next(((family, match) for family, match in matches if match), None)


def _publisher(described: Json) -> tuple[Family | None, str | None]:
    """The family and the Kubernetes version of an image that AWS publishes, by its name."""
    named = _named(described)
    return (named[0], named[1]["kubernetes"]) if named else (None, None)


def _check_family(described: Json, family: Family) -> None:
    publisher, _ = _publisher(described)
    if publisher and publisher is not family and family.name != "Custom":
        cause = f"{described['ImageId']} is an image of {publisher.name}, and would not join as {family.name}"
        raise wrong("family", cause, f"set it to {publisher.name}")


def _variants(described: Json) -> tuple[str, ...]:
    if not (named := _named(described)):
        return ("",)
    if variant := named[1]["variant"]:
        return (NVIDIA, NEURON) if variant == "gpu" else (variant,)
    return (STANDARD, NEURON) if named[0].name == "Bottlerocket" else (STANDARD,)


def _image(found: Json, variant: str) -> Image:
    mappings = found.get("BlockDeviceMappings", ())
    disks = FrozenMap(
        {each["DeviceName"]: each["Ebs"].get("VolumeSize", 0) for each in mappings if "Ebs" in each}
    )
    return Image(
        found["ImageId"], found["Architecture"], variant, found.get("RootDeviceName", "/dev/xvda"), disks
    )
