"""Amazon Linux 2, published up to Kubernetes 1.32: the user's parts, then a call of bootstrap.sh."""

import shlex
from collections.abc import Mapping
from ipaddress import ip_network

from provisor.api.units import write_resources
from provisor.cloud.ec2.families import mime
from provisor.cloud.ec2.families.family import (
    DEFAULT_EVICTION,
    USER_DATA,
    Boot,
    Family,
    OwnSettings,
    check_pair,
    given,
    grace_periods,
    thresholds,
)
from provisor.cloud.ec2.shapes import NEURON, NVIDIA, STANDARD
from provisor.model.errors import InvalidInput

_BUILDS = (("", STANDARD), ("-arm64", STANDARD), ("-gpu", NVIDIA), ("-gpu", NEURON))


def _parameters(release: str, kubernetes: str) -> list[tuple[str, str]]:
    def name(build: str) -> str:
        chosen = "recommended" if release == "latest" else f"amazon-eks{build}-node-{kubernetes}-{release}"
        return f"/aws/service/eks/optimized-ami/{kubernetes}/amazon-linux-2{build}/{chosen}/image_id"

    return [(name(build), variant) for build, variant in _BUILDS]


def _write(boot: Boot) -> str:
    cluster, kubelet = boot.cluster, boot.kubelet
    options = {
        "--apiserver-endpoint": cluster.endpoint,
        "--b64-cluster-ca": cluster.certificate,
        "--ip-family": "ipv6" if cluster.ipv6 else None,
        "--service-ipv6-cidr": cluster.cidr if cluster.ipv6 else None,
        # Given the endpoint, the script asks EKS nothing, and would guess this address.
        "--dns-cluster-ip": None if cluster.ipv6 or not cluster.cidr else str(ip_network(cluster.cidr)[10]),
        "--use-max-pods": "false" if kubelet.max_pods else None,
        "--local-disks": "raid0" if boot.raid else None,
        # They end up in a systemd unit, where a single % would be expanded.
        "--kubelet-extra-args": _kubelet_flags(boot).replace("%", "%%"),
    }
    words = [
        "/etc/eks/bootstrap.sh",
        cluster.name,
        *(word for pair in given(options).items() for word in pair),
    ]
    script = f"#!/bin/bash\n{shlex.join(words)}\n"
    return mime.multipart([*mime.parts_of(boot.own), (mime.SCRIPT, script.encode())])


def _kubelet_flags(boot: Boot) -> str:
    def listed(pairs: Mapping[str, str], sign: str = "=") -> str | None:
        return ",".join(f"{key}{sign}{value}" for key, value in pairs.items()) or None

    kubelet, taints = boot.kubelet, boot.distinct_taints()
    for taint in taints:
        check_pair(taint.key, taint.value, "taint")
    for address in kubelet.cluster_dns:
        check_pair("clusterDNS", address.replace(":", ""), "kubelet setting")
    hard = thresholds(DEFAULT_EVICTION | kubelet.eviction_hard) if kubelet.eviction_hard else {}
    flags = {
        "node-labels": listed(boot.kubelet_labels()),
        "register-with-taints": ",".join(f"{each.key}={each.value}:{each.effect}" for each in taints) or None,
        "max-pods": kubelet.max_pods or None,
        "pods-per-core": kubelet.pods_per_core or None,
        "kube-reserved": listed(write_resources(kubelet.kube_reserved)),
        "system-reserved": listed(write_resources(kubelet.system_reserved)),
        "eviction-hard": listed(hard, "<"),
        "eviction-soft": listed(thresholds(kubelet.eviction_soft), "<"),
        "eviction-soft-grace-period": listed(grace_periods(kubelet)),
        "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace,
        "image-gc-high-threshold": kubelet.image_gc_high,
        "image-gc-low-threshold": kubelet.image_gc_low,
        "cpu-cfs-quota": {True: "true", False: "false", None: None}[kubelet.cpu_cfs_quota],
        "cluster-dns": ",".join(kubelet.cluster_dns) or None,
    }
    return " ".join(f"--{name}={value}" for name, value in given(flags).items())


def _read(own: str) -> OwnSettings:
    if any(content_type == mime.NODE_CONFIG for content_type, _ in mime.parts_of(own)):
        raise InvalidInput(field=USER_DATA, cause="AL2 reads no NodeConfig", fix="remove it, or use AL2023")
    return OwnSettings()


FAMILY = Family(
    "AL2",
    _write,
    _read,
    _parameters,
    release="v20250101",
    image_name=r"amazon-eks-(arm64-|(?P<variant>gpu)-)?node-(?P<kubernetes>\d+\.\d+)-",
)
