"""The kinds that a snapshot is made of."""

from provisor.kube import Kind, kinds

REQUIRED = (
    kinds.POD,
    kinds.NODE,
    kinds.NAMESPACE,
    kinds.DAEMON_SET,
    kinds.REPLICA_SET,
    kinds.STATEFUL_SET,
    kinds.DEPLOYMENT,
    kinds.SERVICE,
    kinds.LIMIT_RANGE,
    kinds.PERSISTENT_VOLUME,
    kinds.PERSISTENT_VOLUME_CLAIM,
    kinds.STORAGE_CLASS,
    kinds.CSI_NODE,
    kinds.VOLUME_ATTACHMENT,
    kinds.POD_DISRUPTION_BUDGET,
    kinds.PRIORITY_CLASS,
    kinds.RUNTIME_CLASS,
    kinds.POD_TEMPLATE,
    kinds.PROVISIONER,
    kinds.MACHINE,
    kinds.POD_GROUP,
    kinds.QUEUE,
)
# These count as empty where we may not list them, since a role that was written earlier does not name them.
DISPENSABLE = (
    kinds.DEVICE_CLASS,
    kinds.RESOURCE_SLICE,
    kinds.RESOURCE_CLAIM,
    kinds.RESOURCE_CLAIM_TEMPLATE,
    kinds.KUBERNETES_POD_GROUP,
)
# Read where they are served: other projects' resources, and those of newer releases of Kubernetes.
OPTIONAL = (
    *DISPENSABLE,
    kinds.VOLCANO_POD_GROUP,
    kinds.VOLCANO_QUEUE,
    kinds.COSCHEDULING_POD_GROUP,
    kinds.PROVISIONING_REQUEST,
)


def store_key(kind: Kind) -> tuple[str, str]:
    return kind.group, kind.kind


BY_KEY = {store_key(kind): kind for kind in (*REQUIRED, *OPTIONAL)}
