"""What a new instance boots with: the user's parts, then the NodeConfig that joins it. Pure."""

import base64
import email
import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from provisor.api.units import write_resources
from provisor.cloud.ec2.aws import Json
from provisor.cloud.ec2.shapes import reserved_memory
from provisor.cloud.ec2.site import Cluster
from provisor.cloud.ec2.spec import FIELD
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.labels import Taint
from provisor.model.resources import MEMORY, Resources
from provisor.model.template import Kubelet

MOST_BYTES = 16_384
_NODE_CONFIG = "application/node.eks.aws"
_BY_FIRST_LINE = {
    "#!": "text/x-shellscript",
    "#cloud-config": "text/cloud-config",
    "#cloud-boothook": "text/cloud-boothook",
}
_MIME = re.compile(r"(MIME-Version|Content-Type):", re.IGNORECASE)
_NAMES_NODE_CONFIG = re.compile(r"""apiVersion["']?\s*:\s*["']?node\.eks\.aws/""")
_LABEL = re.compile(r"[A-Za-z0-9._/-]+=[A-Za-z0-9._-]*")
_KUBERNETES_OWN = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")
_KUBELET_MAY_SET = re.compile(r"(.*\.)?(kubelet|node)\.kubernetes\.io/")
_WELL_KNOWN = {keys.HOSTNAME, *keys.ALIASES, *keys.ALIASES.values()}


def user_data(
    cluster: Cluster, own: str, kubelet: Kubelet, labels: Mapping[str, str], taints: Iterable[Taint]
) -> str:
    """The same text for the same arguments, since launch templates are named by their content."""
    config = {
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": cluster.name,
                "apiServerEndpoint": cluster.endpoint,
                "certificateAuthority": cluster.certificate,
                "cidr": cluster.cidr,
            },
            "kubelet": {"config": _kubelet_config(kubelet, taints), "flags": _flags(labels)},
        },
    }
    # nodeadm merges NodeConfigs in order, so ours comes last and wins. JSON is YAML that cannot be misread.
    text = _multipart([*_parts(own), (_NODE_CONFIG, json.dumps(config, sort_keys=True).encode())])
    if len(text) > MOST_BYTES:
        cause = f"with the node's configuration it is {len(text)} bytes, and EC2 takes {MOST_BYTES}"
        raise InvalidInput(
            field=f"{FIELD}.userData", cause=cause, fix="shorten it, or have it download the rest"
        )
    return text


def _flags(labels: Mapping[str, str]) -> list[str]:
    """The labels that are left out are added by the operator when the Node registers."""
    pairs = [
        f"{key}={value}"
        for key, value in sorted(labels.items())
        # A kubelet that is given any other label of Kubernetes' own refuses to start.
        if key in _WELL_KNOWN or _KUBELET_MAY_SET.match(key) or not _KUBERNETES_OWN.match(key)
    ]
    # Flags reach the kubelet through an environment file, where a space or a newline would start another.
    if wrong := [pair for pair in pairs if not _LABEL.fullmatch(pair)]:
        raise InvalidInput(
            field="spec.labels", cause=f"{wrong[0]!r} is not a label", fix="correct or remove it"
        )
    return [f"--node-labels={','.join(pairs)}"] if pairs else []


def _kubelet_config(kubelet: Kubelet, taints: Iterable[Taint]) -> Json:
    # nodeadm reserves memory for the pods that the type has addresses for, whatever maxPods says.
    for_pods = {MEMORY: reserved_memory(kubelet.max_pods)} if kubelet.max_pods else {}
    # The API server refuses a Node that has two taints with one key and effect.
    distinct = {(taint.key, taint.effect): taint for taint in reversed(list(taints))}
    settings = {
        "registerWithTaints": [
            {"key": each.key, "value": each.value, "effect": each.effect}
            for _, each in sorted(distinct.items())
        ],
        "maxPods": kubelet.max_pods,
        "podsPerCore": kubelet.pods_per_core,
        "kubeReserved": write_resources(Resources({**for_pods, **kubelet.kube_reserved})),
        "systemReserved": write_resources(kubelet.system_reserved),
        "evictionHard": {
            signal: str(each.amount) if each.percent is None else f"{each.percent:g}%"
            for signal, each in kubelet.eviction_hard.items()
        },
        "clusterDNS": list(kubelet.cluster_dns),
    }
    return {name: value for name, value in settings.items() if value}


def _parts(own: str) -> list[tuple[str, bytes]]:
    # With a byte-order mark or a carriage return, a script's first line names no program.
    text = own.lstrip("\ufeff \t\r\n").replace("\r\n", "\n")
    if not text:
        return []
    for start, content_type in _BY_FIRST_LINE.items():
        if text.startswith(start):
            return [(content_type, text.encode())]
    if _MIME.match(text):
        message = email.message_from_bytes(text.encode())
        parts = [(part.get_content_type(), part.get_payload(decode=True)) for part in message.walk()]
        if message.get_content_maintype() != "multipart" or message.is_multipart():
            return [(content_type, body) for content_type, body in parts if isinstance(body, bytes)]
    elif _NAMES_NODE_CONFIG.search(text):
        return [(_NODE_CONFIG, text.encode())]
    raise InvalidInput(
        field=f"{FIELD}.userData",
        cause="it is not a script, a cloud-config, a NodeConfig or a well-formed MIME document",
        fix="begin a script with #!/bin/bash",
    )


def _multipart(parts: list[tuple[str, bytes]]) -> str:
    # No part can contain a digest of itself, so none can end early or forge another.
    boundary = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    lines = ["MIME-Version: 1.0", f'Content-Type: multipart/mixed; boundary="{boundary}"', ""]
    for content_type, body in parts:
        lines += [f"--{boundary}", f"Content-Type: {content_type}"]
        if body.isascii():
            lines += ["", body.decode()]
        else:
            lines += ["Content-Transfer-Encoding: base64", "", base64.b64encode(body).decode()]
    return "\n".join([*lines, f"--{boundary}--", ""])
