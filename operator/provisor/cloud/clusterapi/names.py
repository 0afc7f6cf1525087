"""The kinds, labels and annotations that the provider reads or writes."""

from provisor.kube import Kind
from provisor.model.keys import GROUP as _OURS

GROUP, VERSION = "cluster.x-k8s.io", "v1beta2"
CLUSTER = Kind(GROUP, VERSION, "clusters", "Cluster", True)
MACHINE_DEPLOYMENT = Kind(GROUP, VERSION, "machinedeployments", "MachineDeployment", True)
MACHINE = Kind(GROUP, VERSION, "machines", "Machine", True)
KUBEADM_TEMPLATE = (f"bootstrap.{GROUP}", "KubeadmConfigTemplate")

# Cluster API's own.
CLUSTER_NAME = f"{GROUP}/cluster-name"
PAUSED = f"{GROUP}/paused"
WATCH_FILTER = f"{GROUP}/watch-filter"  # label; a manager with --watch-filter sees nothing that lacks it
CLONED_FROM_NAME, CLONED_FROM_KIND = f"{GROUP}/cloned-from-name", f"{GROUP}/cloned-from-groupkind"
SKIP_DRAIN = f"machine.{GROUP}/exclude-node-draining"
SKIP_VOLUME_WAIT = f"machine.{GROUP}/exclude-wait-for-node-volume-detach"
SKIP_PREFLIGHT = f"machineset.{GROUP}/skip-preflight-checks"
UPGRADE_STEP = f"topology.internal.{GROUP}/upgrade-step"

# Cluster Autoscaler's, on a MachineDeployment.
MIN_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{GROUP}/cluster-api-autoscaler-node-group-max-size"
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"

# What the user puts on a MachineDeployment.
OFFERING = f"{_OURS}/offering"  # label
PRICE = f"{_OURS}/price"

# What we put on a Machine.
DEPLOYMENT = f"{_OURS}/machine-deployment"  # label, also on its Node; it stays when the Machine is disowned
LAUNCH = f"{_OURS}/launch"  # label that makes it ours: a digest of the launch id
LAUNCH_ID = f"{_OURS}/launch-id"
ZONE, CAPACITY_TYPE, IMAGE = f"{_OURS}/zone", f"{_OURS}/capacity-type", f"{_OURS}/image"
UNFINISHED = f"{_OURS}/unfinished"  # until its other objects exist; it holds the plan of the whole launch
