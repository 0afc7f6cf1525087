"""Amazon Linux 2023: the user's parts, then the NodeConfig by which nodeadm joins the node."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from provisor.api.units import write_resources
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.families import mime
from provisor.cloud.ec2.families.family import (
    USER_DATA,
    Boot,
    Family,
    OwnSettings,
    given,
    grace_periods,
    read_kubelet,
    table,
    thresholds,
)
from provisor.cloud.ec2.shapes import BUILDS, reserved_memory
from provisor.model.errors import InvalidInput
from provisor.model.resources import MEMORY, Resources

_PARAMETER = (
    "/aws/service/eks/optimized-ami/{kubernetes}/amazon-linux-2023/{arch}/{variant}/{release}/image_id"
)
_SIZES = ("maxPods", "podsPerCore", "kubeReserved", "systemReserved", "evictionHard")
# The kubelet lets a flag beat its configuration file, and ours is in that file.
_OVERRIDING_FLAGS = {
    "register-with-taints": "spec.taints",
    "max-pods": "spec.kubeletConfiguration.maxPods",
    "pods-per-core": "spec.kubeletConfiguration.podsPerCore",
    "kube-reserved": "spec.kubeletConfiguration.kubeReserved",
    "system-reserved": "spec.kubeletConfiguration.systemReserved",
    "eviction-hard": "spec.kubeletConfiguration.evictionHard",
}


def _parameters(release: str, kubernetes: str) -> list[tuple[str, str]]:
    def name(arch: str, variant: str) -> str:
        pinned = f"amazon-eks-node-al2023-{arch}-{variant}-{kubernetes}-{release}"
        chosen = "recommended" if release == "latest" else pinned
        return _PARAMETER.format(kubernetes=kubernetes, arch=arch, variant=variant, release=chosen)

    return [(name(arch, variant), variant) for arch, variant in BUILDS]


def _write(boot: Boot) -> str:
    cluster, labels = boot.cluster, ",".join(map("=".join, boot.kubelet_labels().items()))
    spec = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.certificate,
            "cidr": cluster.cidr,
        },
        "kubelet": {"config": _kubelet_config(boot), "flags": [f"--node-labels={labels}"] if labels else []},
        **({"instance": {"localStorage": {"strategy": "RAID0"}}} if boot.raid else {}),
    }
    config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    # nodeadm merges NodeConfigs in order, so ours comes last and wins. JSON is YAML that cannot be misread.
    ours = mime.NODE_CONFIG, json.dumps(config, sort_keys=True).encode()
    return mime.multipart([*mime.parts_of(boot.own), ours])


def _kubelet_config(boot: Boot) -> Json:
    kubelet = boot.kubelet
    # nodeadm reserves memory for the pods that the type has addresses for, whatever maxPods says.
    for_pods = {MEMORY: reserved_memory(kubelet.max_pods)} if kubelet.max_pods else {}
    return given(
        {
            "registerWithTaints": [
                {"key": each.key, "value": each.value, "effect": each.effect}
                for each in boot.distinct_taints()
            ],
            "maxPods": kubelet.max_pods or None,
            "podsPerCore": kubelet.pods_per_core or None,
            "kubeReserved": write_resources(Resources({**for_pods, **kubelet.kube_reserved})),
            "systemReserved": write_resources(kubelet.system_reserved),
            "evictionHard": thresholds(kubelet.eviction_hard),
            "evictionSoft": thresholds(kubelet.eviction_soft),
            "evictionSoftGracePeriod": grace_periods(kubelet),
            "evictionMaxPodGracePeriod": kubelet.eviction_max_pod_grace,
            "imageGCHighThresholdPercent": kubelet.image_gc_high,
            "imageGCLowThresholdPercent": kubelet.image_gc_low,
            "cpuCFSQuota": kubelet.cpu_cfs_quota,
            "clusterDNS": list(kubelet.cluster_dns),
        }
    )


def _node_configs(own: str) -> Iterator[Any]:
    for content_type, body in mime.parts_of(own):
        try:
            yield from yaml.safe_load_all(body) if content_type == mime.NODE_CONFIG else ()
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            cause = f"its NodeConfig is not YAML ({getattr(error, 'problem', None) or type(error).__name__})"
            raise InvalidInput(field=USER_DATA, cause=cause, fix="correct it") from None


def _read(own: str) -> OwnSettings:
    settings, strategy = Json(), None
    for config in _node_configs(own):
        flags = table(config, "spec", "kubelet").get("flags")
        texts = [each for each in flags if isinstance(each, str)] if isinstance(flags, list) else []
        for flag in re.findall(r"(?<!\S)--([\w-]+)", " ".join(texts)):
            if field := _OVERRIDING_FLAGS.get(flag.replace("_", "-")):
                cause = f"the kubelet flag --{flag} would override what provisor sets and plans with"
                raise InvalidInput(field=USER_DATA, cause=cause, fix=f"remove it, and set {field}")
        for name, value in table(config, "spec", "kubelet", "config").items():
            merges = isinstance(value, dict) and isinstance(settings.get(name), dict)
            settings |= {name: settings[name] | value if merges else value} if name in _SIZES else {}
        strategy = table(config, "spec", "instance", "localStorage").get("strategy", strategy)
    return OwnSettings(read_kubelet(settings), strategy == "RAID0")


FAMILY = Family(
    "AL2023",
    _write,
    _read,
    _parameters,
    release="v20260101",
    image_name=r"amazon-eks-node-al2023-\w+-(?P<variant>standard|nvidia|neuron)-(?P<kubernetes>\d+\.\d+)?",
)
