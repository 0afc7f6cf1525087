# active: buy and remove machines. shadow: decide and report, with no right to write anything but a Lease.
mode: active

# Tags every instance. For ec2, it is the name of the EKS cluster; for clusterapi, of the Cluster.
clusterName: ""

provider:
  # fake (simulated nodes, for test clusters), ec2, clusterapi, or a plug-in that your image holds.
  name: fake
  ec2:
    region: ""
    # The SQS queue that receives spot warnings and other notices.
    interruptionQueue: ""
    # true never calls the Pricing API, which has no VPC endpoint in most regions. Give `prices` then.
    isolatedVPC: false
  clusterapi:
    # The namespace of the Cluster and its MachineDeployments, in the management cluster.
    namespace: default
    # If that is another cluster: a Secret in the release's namespace, and its key that holds a kubeconfig.
    kubeconfigSecret: ""
    kubeconfigKey: value
    # The resources that rights are granted on, such as [azuremachines]. Their templates are added.
    # Write RESOURCE.GROUP for one outside the usual group.
    infrastructure: []
    bootstrap: [kubeadmconfigs]
    controlPlane: [kubeadmcontrolplanes]
  # Each entry becomes --provider-option KEY=VALUE.
  options: {}

# The fake provider's Catalog, as text: --set-file catalog=catalog.yaml. Empty uses the built-in one.
catalog: ""
# For ec2, a CSV that overrides list prices: --set-file prices=prices.csv.
prices: ""

# Caps over all Provisioners together. null is no cap.
limits:
  machines: null
  hourlyCost: null

# This cluster's share of each savings plan: its commitment per hour and its discount, as in ["7:30%"].
savingsPlans: []

# How far admitted groups may ask beyond what the cluster has and may buy.
overcommit:
  factor: 1.2
  # For example {memory: 1.0, nvidia.com/gpu: 1.0}
  resources: {}

# Pending pods are solved together once none has arrived for `idle`, or `max` after the first.
batch:
  idle: 1s
  max: 10s

# Steer pods onto the nodes bought for them. false drops the right to patch pods, and gangs are not gated.
steering: true
# Start no consolidation, expiry or drift replacement.
paused: false
# owner: provisor admits Volcano's PodGroups. observer: a Volcano scheduler does, and nothing is gated.
# auto: observer of Volcano's PodGroups while its scheduler is found, and owner otherwise. Other groups are gated.
volcano: auto

gangGate:
  # What gates a group's pods as they are created: webhook, policy (needs MutatingAdmissionPolicy,
  # v1 or v1beta1, on the API server), or none (pod templates name the gate themselves).
  method: webhook
  # Never gated, besides kube-system.
  exemptNamespaces: []
  webhook:
    port: 9443
    # Ignore lets a group's pods through ungated while provisor is down. Fail refuses them.
    failurePolicy: Ignore
    # Your own kubernetes.io/tls Secret and the PEM of its authority. Empty has the chart make both.
    existingSecret: ""
    caBundle: ""

# json or text.
logFormat: json
logLevel: info

image:
  # Build it from the repository's Dockerfile and push it to your registry.
  repository: provisor
  # Empty is the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the others serve the webhook and stand by.
replicas: 2
# Give the Lease's requests the API server's priority level for leader election.
flowSchema: true
# Serves /healthz, /readyz and /metrics.
probePort: 8080
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
priorityClassName: system-cluster-critical
# Default uses the node's resolver, so provisor can buy the nodes that the cluster's DNS waits for.
dnsPolicy: Default
nodeSelector: {}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# A rule that keeps provisor off its own nodes is always added.
affinity: {}
podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []

serviceAccount:
  # For IAM roles: {eks.amazonaws.com/role-arn: ...}
  annotations: {}

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}

fullnameOverride: ""
