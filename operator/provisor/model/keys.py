"""The label, annotation, taint, gate and finalizer names that provisor reads or writes."""

GROUP = "provisor.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
EXCLUDE_FROM_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
ON_DEMAND, SPOT, RESERVED_CAPACITY = "on-demand", "spot", "reserved"
RESERVATION_LABELS = "karpenter.k8s.aws/capacity-reservation-"  # how those of a reserved node begin
UNREGISTERED = "karpenter.sh/unregistered"  # taint that user data written for Karpenter registers with
# The labels that name a node's accelerator model.
ACCELERATOR_MODELS = (
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
    "cloud.google.com/gke-accelerator",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
)

# Deprecated label -> the label whose value it repeats. Our nodes carry both.
ALIASES = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
}

PROVISIONER = f"{GROUP}/provisioner"  # label on Machines and their Nodes
RESERVED = f"{GROUP}/reserved"  # taint that keeps a new node for its planned pods
DISRUPTED = f"{GROUP}/disrupted"  # taint on a node that is being emptied
CORDONED = f"{GROUP}/cordoned"  # node annotation: the cordon is ours to lift
KEPT = f"{GROUP}/kept"  # node annotation: handed over by `uninstall --keep-nodes`, so no orphan
ORPHANED = f"{GROUP}/orphaned-at"  # node annotation: when the drain of a node with no Machine began
FINALIZER = f"{GROUP}/termination"  # on Machines and their Nodes
GANG_GATE = f"{GROUP}/gang"
SHARED_MEMORY = f"{GROUP}/shared-memory"  # pod annotation: "name=700M,other=1Gi"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
RECLAIMING = f"{GROUP}/reclaiming"  # soft taint on a node that new pods should avoid, so that it can go
OUR_TAINTS = (RESERVED, DISRUPTED, RECLAIMING)
TEMPLATE_HASH = "pod-template-hash"  # the label by which a ReplicaSet holds its pods
DETACHED = f"{GROUP}/{TEMPLATE_HASH}"  # pod annotation: that label's value, while its successor starts
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
OUR_DELETION_COST = f"{GROUP}/pod-deletion-cost"  # pod annotation: while the two are equal, we wrote it
DO_NOT_DISRUPT = (f"{GROUP}/do-not-disrupt", "karpenter.sh/do-not-disrupt")
REDACTED = "redacted:"  # how a digest begins that a dump has in place of a value
VOLCANO = "volcano"  # the name of its scheduler
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
GROUP_LABELS = (f"{GROUP}/pod-group", "scheduling.x-k8s.io/pod-group")
