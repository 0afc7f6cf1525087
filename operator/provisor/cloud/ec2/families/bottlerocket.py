"""Bottlerocket: the user's TOML settings, with ours set over them."""

import re
import tomllib
from collections import defaultdict

import tomlkit

from provisor.api.units import write_resources
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.families.family import (
    DEFAULT_EVICTION,
    USER_DATA,
    Boot,
    Family,
    OwnSettings,
    check_pair,
    cleaned,
    given,
    grace_periods,
    read_kubelet,
    table,
    thresholds,
)
from provisor.cloud.ec2.shapes import BUILDS, NVIDIA
from provisor.model.errors import InvalidInput

_SIZES = {
    "max-pods": "maxPods",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
    "eviction-hard": "evictionHard",
}
_STORAGE = ["apiclient", "ephemeral-storage"]
_KUBELET_FOLDER = "/var/lib/kubelet"
# Releases before 1.46 bind only the folders that are named.
_RAID = [
    [*_STORAGE, "init"],
    [*_STORAGE, "bind", "--dirs", "/var/lib/containerd", _KUBELET_FOLDER, "/var/log/pods"],
]


def _parameters(release: str, kubernetes: str) -> list[tuple[str, str]]:
    stem = f"/aws/service/bottlerocket/aws-k8s-{kubernetes}"
    return [
        (f"{stem}{'-nvidia' * (variant == NVIDIA)}/{arch}/{release.removeprefix('v')}/image_id", variant)
        for arch, variant in BUILDS
    ]


def _parsed(own: str) -> Json:
    try:
        document = tomllib.loads(cleaned(own))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause = f"Bottlerocket takes TOML, and this is not ({str(error)[:200]})"
        raise InvalidInput(field=USER_DATA, cause=cause, fix="correct it, or choose another family") from None
    if stray := sorted(document.keys() - {"settings"}):
        cause = f"{stray[0][:60]!r} is outside [settings], and Bottlerocket would not boot"
        raise InvalidInput(
            field=USER_DATA, cause=cause, fix="put it under a table such as [settings.kubernetes]"
        )
    return document


def _write(boot: Boot) -> str:
    document = _parsed(boot.own)
    settings, theirs = table(document, "settings"), table(document, "settings", "kubernetes")
    ours = _kubernetes(boot)
    merged = {
        name: table(theirs, name) | value if isinstance(value, dict) else value
        for name, value in ours.items()
    }
    settings = settings | {"kubernetes": theirs | merged}
    if boot.raid and not _binds_kubelet(document):
        command = {"commands": _RAID, "mode": "always", "essential": True}
        settings["bootstrap-commands"] = table(settings, "bootstrap-commands") | {
            "000-instance-store": command
        }
    return tomlkit.dumps({"settings": settings}, sort_keys=True)


def _kubernetes(boot: Boot) -> Json:
    kubelet, taints = boot.kubelet, defaultdict(list)
    for taint in boot.distinct_taints():
        check_pair(taint.key, taint.value, "taint")
        taints[taint.key].append(f"{taint.value}:{taint.effect}")
    return given(
        {
            "cluster-name": boot.cluster.name,
            "api-server": boot.cluster.endpoint,
            "cluster-certificate": boot.cluster.certificate,
            "node-labels": boot.kubelet_labels(),
            "node-taints": dict(taints),
            "max-pods": kubelet.max_pods or None,
            "kube-reserved": write_resources(kubelet.kube_reserved),
            "system-reserved": write_resources(kubelet.system_reserved),
            # A kubelet that is given one threshold has no others.
            "eviction-hard": thresholds(DEFAULT_EVICTION | kubelet.eviction_hard)
            if kubelet.eviction_hard
            else {},
            "eviction-soft": thresholds(kubelet.eviction_soft),
            "eviction-soft-grace-period": grace_periods(kubelet),
            "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace,
            "image-gc-high-threshold-percent": kubelet.image_gc_high,
            "image-gc-low-threshold-percent": kubelet.image_gc_low,
            "cpu-cfs-quota-enforced": kubelet.cpu_cfs_quota,
            "cluster-dns-ip": list(kubelet.cluster_dns),
        }
    )


def _binds_kubelet(document: Json) -> bool:
    """Whether the user's own commands put the kubelet's files on the instance store."""
    commands = str(table(document, "settings", "bootstrap-commands"))
    return bool(re.search(rf"'ephemeral-storage', 'bind'(\]|[^\]]*'{_KUBELET_FOLDER}')", commands))


def _read(own: str) -> OwnSettings:
    document = _parsed(own)
    theirs = table(document, "settings", "kubernetes")
    table(theirs, "node-labels")
    if taints := table(theirs, "node-taints"):
        cause = f"no plan would know of its node-taints, such as {next(iter(taints))[:60]!r}"
        raise InvalidInput(field=USER_DATA, cause=cause, fix="move them to spec.taints or spec.startupTaints")
    kubelet = read_kubelet({name: theirs.get(setting) for setting, name in _SIZES.items()})
    return OwnSettings(kubelet, _binds_kubelet(document))


FAMILY = Family(
    "Bottlerocket",
    _write,
    _read,
    _parameters,
    release="v1.50.0",
    image_name=r"bottlerocket-aws-k8s-(?P<kubernetes>\d+\.\d+)-((?P<variant>nvidia)-)?",
    data_device="/dev/xvdb",
)
