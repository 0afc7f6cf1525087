"""What every family of images is given, and what it says of itself."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from provisor.api.schema import validate
from provisor.api.templates import KubeletSpec
from provisor.model import keys
from provisor.model.errors import InvalidInput
from provisor.model.labels import Taint
from provisor.model.template import Kubelet, Threshold
from provisor.model.values import Value

USER_DATA = "spec.provider.userData"
MOST_BYTES = 16_384
DEFAULT_EVICTION = {
    "memory.available": Threshold(100 * 2**20),
    "nodefs.available": Threshold(percent=10),
    "nodefs.inodesFree": Threshold(percent=5),
}
_LABEL = re.compile(r"[A-Za-z0-9._/-]+=[A-Za-z0-9._-]*")
_KUBERNETES_OWN = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")
_KUBELET_MAY_SET = re.compile(r"(.*\.)?(kubelet|node)\.kubernetes\.io/")
_WELL_KNOWN = {keys.HOSTNAME, *keys.ALIASES, *keys.ALIASES.values()}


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


@dataclass(frozen=True)
class Boot:
    """All that goes into an instance's user data."""

    cluster: Cluster
    own: str  # the user's
    kubelet: Kubelet
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    raid: bool = False  # of the instance store, for the kubelet and the container runtime

    def kubelet_labels(self) -> dict[str, str]:
        """The labels that are left out are added by the operator when the Node registers."""
        labels = {
            key: value
            for key, value in sorted(self.labels.items())
            # A kubelet that is given any other label of Kubernetes' own refuses to start.
            if key in _WELL_KNOWN or _KUBELET_MAY_SET.match(key) or not _KUBERNETES_OWN.match(key)
        }
        for key, value in labels.items():
            check_pair(key, value, "label")
        return labels

    def distinct_taints(self) -> list[Taint]:
        """The API server refuses a Node that has two taints with one key and effect."""
        distinct = {(taint.key, taint.effect): taint for taint in reversed(self.taints)}
        return [taint for _, taint in sorted(distinct.items())]


class OwnSettings(Value, frozen=True):
    """What the user's own user data says about a node's size."""

    kubelet: Kubelet = Kubelet()
    raid: bool = False


@dataclass(frozen=True)
class Family:
    name: str
    write: Callable[[Boot], str]
    read: Callable[[str], OwnSettings]  # raises InvalidInput for user data that could not work
    # From a release and a Kubernetes version: each SSM parameter, with a variant that its image serves.
    parameters: Callable[[str, str], list[tuple[str, str]]] = lambda *_: []
    release: str = ""  # the form of `image.version`, by an example
    image_name: str = (
        "$^"  # matches the names of its published images, with the groups `kubernetes` and `variant`
    )
    data_device: str = ""  # where the kubelet's files are; by default on the root device

    def user_data(self, boot: Boot) -> str:
        """The same text for the same arguments, since launch templates are named by their content."""
        text = self.write(boot)
        if (size := len(text.encode())) > MOST_BYTES:
            cause = f"with the node's configuration it is {size} bytes, and EC2 takes {MOST_BYTES}"
            raise InvalidInput(field=USER_DATA, cause=cause, fix="shorten it, or have it download the rest")
        return text


def check_pair(key: str, value: str, kind: str) -> None:
    """Flags reach the kubelet through an environment file, where a space or a newline would start another."""
    if not _LABEL.fullmatch(pair := f"{key}={value}"):
        raise InvalidInput(
            field=f"spec.{kind}s", cause=f"{pair!r} is not a {kind}", fix="correct or remove it"
        )


def cleaned(own: str) -> str:
    """With a byte-order mark or a carriage return, a script's first line names no program."""
    return own.lstrip("\ufeff \t\r\n").replace("\r\n", "\n")


def table(value: object, *path: str) -> dict[str, Any]:
    """The mapping at a path of a parsed document; an empty one if nothing is there."""
    for depth in range(len(path) + 1):
        if value is None:
            return {}
        if not isinstance(value, dict):
            cause = f"{'.'.join(path[:depth]) or 'the document'} is not a mapping"
            raise InvalidInput(field=USER_DATA, cause=cause, fix="correct it")
        if depth < len(path):
            value = value.get(path[depth])
    assert isinstance(value, dict)
    return value


def read_kubelet(settings: Mapping[str, object]) -> Kubelet:
    """From those of a KubeletConfiguration's fields that change a node's size."""
    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(signals := given.get("evictionHard"), dict):
        given["evictionHard"] = {name: value for name, value in signals.items() if name in DEFAULT_EVICTION}
    return validate(KubeletSpec, given, field=USER_DATA).to_model()


def thresholds(by_signal: Mapping[str, Threshold]) -> dict[str, str]:
    return {
        signal: str(each.amount) if each.percent is None else f"{each.percent:g}%"
        for signal, each in sorted(by_signal.items())
    }


def grace_periods(kubelet: Kubelet) -> dict[str, str]:
    return {signal: f"{seconds:.0f}s" for signal, seconds in sorted(kubelet.eviction_soft_grace.items())}


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value not in (None, {}, [])}
