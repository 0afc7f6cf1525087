"""The controllers that keep replicas running."""

from provisor.model.cluster import Ref
from provisor.model.values import Value


class Controller(Value, frozen=True):
    """A ReplicaSet, StatefulSet or Deployment, as far as it is read."""

    replicas: int  # 0 while it is being deleted
    deployment: str = ""  # the Deployment that owns it
    surges: bool = False  # its rollouts start a new pod before they end an old one


class Workload(Value, frozen=True):
    """The Deployment behind a ReplicaSet."""

    deployment: Ref
    no_surge: str = ""  # why two copies of one of its pods must not run at once, if they must not


class Service(Value, frozen=True):
    revision: str  # the pod-template-hash that it selects on, if it does
    has_node_ports: bool
