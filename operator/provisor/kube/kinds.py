"""The kinds of object that provisor reads or writes, and where the API server keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

from provisor.model.keys import GROUP, VERSION


@dataclass(frozen=True, slots=True)
class Kind:
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def name(self) -> str:
        """The unambiguous name, as kubectl takes it: `pods`, `machines.provisor.dev`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def collection_path(self, namespace: str | None = None) -> str:
        scope = f"/namespaces/{_segment(namespace)}" if self.namespaced and namespace else ""
        return f"{api_path(self.api_version)}{scope}/{self.plural}"

    def object_path(self, name: str, namespace: str | None, subresource: str | None = None) -> str:
        if self.namespaced and not namespace:
            raise ValueError(f"{self.kind} {name!r} needs a namespace")
        path = f"{self.collection_path(namespace)}/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


def api_path(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"


def _segment(name: str) -> str:
    # These would address the collection or its parent, and a delete would take everything in it.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of an object")
    return quote(name, safe=":")


POD = Kind("", "v1", "pods", "Pod", True)
NODE = Kind("", "v1", "nodes", "Node", False)
NAMESPACE = Kind("", "v1", "namespaces", "Namespace", False)
EVENT = Kind("", "v1", "events", "Event", True)
CONFIG_MAP = Kind("", "v1", "configmaps", "ConfigMap", True)
LIMIT_RANGE = Kind("", "v1", "limitranges", "LimitRange", True)
POD_TEMPLATE = Kind("", "v1", "podtemplates", "PodTemplate", True)
SERVICE = Kind("", "v1", "services", "Service", True)
SERVICE_ACCOUNT = Kind("", "v1", "serviceaccounts", "ServiceAccount", True)
PERSISTENT_VOLUME = Kind("", "v1", "persistentvolumes", "PersistentVolume", False)
PERSISTENT_VOLUME_CLAIM = Kind("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", True)

DAEMON_SET = Kind("apps", "v1", "daemonsets", "DaemonSet", True)
DEPLOYMENT = Kind("apps", "v1", "deployments", "Deployment", True)
REPLICA_SET = Kind("apps", "v1", "replicasets", "ReplicaSet", True)
STATEFUL_SET = Kind("apps", "v1", "statefulsets", "StatefulSet", True)
JOB = Kind("batch", "v1", "jobs", "Job", True)
POD_DISRUPTION_BUDGET = Kind("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget", True)
PRIORITY_CLASS = Kind("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", False)
RUNTIME_CLASS = Kind("node.k8s.io", "v1", "runtimeclasses", "RuntimeClass", False)
STORAGE_CLASS = Kind("storage.k8s.io", "v1", "storageclasses", "StorageClass", False)
CSI_NODE = Kind("storage.k8s.io", "v1", "csinodes", "CSINode", False)
VOLUME_ATTACHMENT = Kind("storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", False)
_DEVICES = "resource.k8s.io"
DEVICE_CLASS = Kind(_DEVICES, "v1", "deviceclasses", "DeviceClass", False)
RESOURCE_SLICE = Kind(_DEVICES, "v1", "resourceslices", "ResourceSlice", False)
RESOURCE_CLAIM = Kind(_DEVICES, "v1", "resourceclaims", "ResourceClaim", True)
RESOURCE_CLAIM_TEMPLATE = Kind(_DEVICES, "v1", "resourceclaimtemplates", "ResourceClaimTemplate", True)
LEASE = Kind("coordination.k8s.io", "v1", "leases", "Lease", True)
ACCESS_REVIEW = Kind(
    "authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", False
)
SUBJECT_ACCESS_REVIEW = Kind(
    "authorization.k8s.io", "v1", "subjectaccessreviews", "SubjectAccessReview", False
)
SELF_REVIEW = Kind("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False)
ENDPOINT_SLICE = Kind("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice", True)
CRD = Kind("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False)

_ADMISSION = "admissionregistration.k8s.io"
MUTATING_WEBHOOK_CONFIGURATION = Kind(
    _ADMISSION, "v1", "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", False
)
MUTATING_ADMISSION_POLICY = Kind(
    _ADMISSION, "v1beta1", "mutatingadmissionpolicies", "MutatingAdmissionPolicy", False
)
MUTATING_ADMISSION_POLICY_BINDING = Kind(
    _ADMISSION, "v1beta1", "mutatingadmissionpolicybindings", "MutatingAdmissionPolicyBinding", False
)
POLICY_VERSIONS = ("v1", "v1beta1")  # of those two, best first

PROVISIONER = Kind(GROUP, VERSION, "provisioners", "Provisioner", False)
MACHINE = Kind(GROUP, VERSION, "machines", "Machine", False)
POD_GROUP = Kind(GROUP, VERSION, "podgroups", "PodGroup", True)
QUEUE = Kind(GROUP, VERSION, "queues", "Queue", False)

VOLCANO_POD_GROUP = Kind("scheduling.volcano.sh", "v1beta1", "podgroups", "PodGroup", True)
VOLCANO_QUEUE = Kind("scheduling.volcano.sh", "v1beta1", "queues", "Queue", False)
COSCHEDULING_POD_GROUP = Kind("scheduling.x-k8s.io", "v1alpha1", "podgroups", "PodGroup", True)
KUBERNETES_POD_GROUP = Kind("scheduling.k8s.io", "v1beta1", "podgroups", "PodGroup", True)
PROVISIONING_REQUEST = Kind("autoscaling.x-k8s.io", "v1", "provisioningrequests", "ProvisioningRequest", True)
KARPENTER_NODE_POOL = Kind("karpenter.sh", "v1", "nodepools", "NodePool", False)
