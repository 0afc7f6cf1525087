# Objects as the first release stores them, with every field set. Every later release must open them whole,
# so add samples here and never change one.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: gpu}
spec:
  labels: {team: ml}
  annotations: {example.com/owner: ml team}
  taints: [{key: nvidia.com/gpu, value: "true", effect: NoSchedule}]
  startupTaints: [{key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}]
  kubeletConfiguration:
    maxPods: 58
    podsPerCore: 10
    kubeReserved: {cpu: 200m, memory: 1Gi}
    systemReserved: {ephemeral-storage: 2Gi, pid: "1000"}
    evictionHard: {memory.available: 500Mi, nodefs.available: 7.5%}
    clusterDNS: [10.100.0.10]
  devices:
    - {resource: nvidia.com/gpu.shared, source: nvidia.com/gpu, replicas: 4, bins: {size: 4, requests: [1, 2]}}
  provider: {subnets: [{tags: {tier: private}}], disk: {size: 100Gi}}
  requirements:
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5, g6], minValues: 2}
    - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
    - {key: example.com/legacy, operator: DoesNotExist}
  weight: 10
  limits: {cpu: "1000", nvidia.com/gpu: "0", nodes: "200", costPerHour: "150.5"}
  machineOverheadPerHour: "0.02"
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 5m
    minSaving: "0.05"
    budgets:
      - {nodes: 20%}
      - {nodes: "0", reasons: [Drifted], schedule: 0 9 * * mon-fri, duration: 8h, timeZone: Europe/Berlin}
    windows: [{schedule: 0 2 * * *, duration: 1h30m, timeZone: Asia/Tokyo, reasons: [Expired]}]
    removeFirst: true
    paused: true
  expireAfter: 720h
  terminationGracePeriod: 1h
status:
  resources: {cpu: "48", memory: 192Gi}
  nodes: 1
  costPerHour: "5.672"
  outages:
    - {instanceType: g5.xlarge, zone: us-east-1a, capacityType: spot, until: "2027-01-15T08:03:00.25Z", reason: OutOfStock, strikes: 2, shared: true}
  observedAllocatable: {g5.xlarge: {memory: 14Gi, nvidia.com/gpu: "0"}}
  learnedGeneration: 3
---
apiVersion: provisor.dev/v1alpha1
kind: Machine
metadata:
  name: gpu-x7k2mq4a
  labels: {provisor.dev/provisioner: gpu}
  finalizers: [provisor.dev/termination]
spec:
  provisioner: gpu
  offerings:
    - {instanceType: g5.12xlarge, zone: us-east-1a, capacityType: on-demand, price: 5.672}
    - {instanceType: g5.24xlarge, zone: us-east-1a, capacityType: on-demand, price: 8}
  pods: [{namespace: ml, name: train-0, uid: 0b6c6f0e-6d0f-4c5e-9d0b-1f6a3c2e7a11, order: 4}]
  requests: {cpu: 40500m, memory: 128Gi, nvidia.com/gpu: "4", pods: "3"}
  labels: {example.com/rack: r1}
  template:
    labels: {team: ml}
    annotations: {example.com/owner: ml team}
    taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    startupTaints: [{key: node.cilium.io/agent-not-ready, effect: NoExecute}]
    kubeletConfiguration: {maxPods: 58}
    devices: [{resource: nvidia.com/gpu, source: nvidia.com/gpu, replicas: 2}]
    provider: {disk: {size: 100Gi}}
  batch: {id: 5xq2w7mzk3v6p4r2t7yb3c5d, count: 8, minCount: 8}
  group: ml/train
  replaces: [gpu-a2b3c4d5]
status:
  phase: Draining
  reason: Drifted
  message: its Provisioner has changed
  launched: {instanceType: g5.12xlarge, zone: us-east-1a, capacityType: on-demand, price: 5.672}
  instanceID: i-0123456789abcdef0
  providerID: aws:///us-east-1a/i-0123456789abcdef0
  nodeName: ip-10-0-3-7.ec2.internal
  image: ami-0123456789abcdef0
  capacity: {cpu: "48", memory: 192Gi, nvidia.com/gpu: "4", pods: "58"}
  allocatable: {cpu: 47810m, memory: 180000Mi, nvidia.com/gpu: "4", pods: "58"}
  launchedAt: "2027-01-15T08:00:01.1234567Z"
  registeredAt: "2027-01-15T08:00:40Z"
  initializedAt: "2027-01-15T08:00:50Z"
  reservedAt: "2027-01-15T08:00:51Z"
  releasedAt: "2027-01-15T08:00:52Z"
  readyAt: "2027-01-15T08:00:53Z"
  podsChangedAt: "2027-01-15T09:00:00Z"
  disruption: {reason: Drifted, step: Draining, since: "2027-01-15T10:00:00Z", message: a new image, attempts: 1, replaced: [g5.xlarge/spot]}
---
apiVersion: provisor.dev/v1alpha1
kind: PodGroup
metadata: {name: train, namespace: default}
spec:
  minMember: 4
  minTaskMember: {worker: 3}
  minResources: {cpu: "16"}
  queue: research
  priorityClassName: high
  topology: {key: topology.kubernetes.io/zone, mode: Preferred}
status:
  phase: Inqueue
  reason: Starting
  message: its machines are starting
  running: 1
  succeeded: 2
  failed: 3
  domain: us-east-1a
  attempts: 1
  phaseChangedAt: "2027-01-15T08:00:00Z"
  blockedSince: "2027-01-15T07:00:00Z"
  plannedAt: "2027-01-15T08:00:01Z"
  releasedAt: "2027-01-15T08:01:00Z"
  requeuedAt: "2027-01-15T07:30:00Z"
  retryAt: "2027-01-15T07:31:00Z"
---
apiVersion: provisor.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  parent: ml
  capability: {cpu: "200"}
  capabilityPercent: 50
  deserved: {cpu: "80"}
  deservedPercent: 12.5
  weight: 2
  userLimitFactor: 1.5
  minimumUserLimitPercent: 25
  maxStartingGroups: 3
  maxStartingResources: {nvidia.com/gpu: "16"}
status: {state: Open, allocated: {cpu: "16"}, pending: 1, inqueue: 2, running: 3}
---
# With the fields that record outcomes.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: general}
spec: {}
status:
  resources: {}
  nodes: 0
  costPerHour: "0"
  outages:
    - {instanceType: m7i.large, zone: "", capacityType: "", until: "2027-01-15T08:30:00Z", reason: no Node, strikes: 1, shared: false, soft: true}
  observedAllocatable: {}
  measured: {m7i.large: {at: "2027-01-15T08:00:00Z", overhead: {cpu: 100m, pods: "1"}, devices: {nvidia.com/gpu: "1"}}}
  backoffs:
    - {tried: Purchase, workload: "shop/ReplicaSet/web#abcdefgh", failures: 2, since: "2027-01-15T08:00:00Z", until: "2027-01-15T08:01:00Z", reason: unused, replicas: 0}
  learnedGeneration: 1
---
apiVersion: provisor.dev/v1alpha1
kind: Machine
metadata:
  name: general-b3c4d5e6
  labels: {provisor.dev/provisioner: general}
spec:
  provisioner: general
  offerings: [{instanceType: m7i.large, zone: us-east-1a, capacityType: spot, price: 0.04}]
  workloads: ["shop/ReplicaSet/web#abcdefgh"]
status:
  phase: Ready
  overdueAt: "2027-01-15T08:20:00Z"
  podsDigest: abcdefgh
  drift: it runs image a, and new machines get b
  driftedAt: "2027-01-15T09:59:00Z"
  disruption: {reason: Drifted, step: Draining, since: "2027-01-15T10:00:00Z", replaced: [m7i.xlarge/spot], mismatch: image a b, cures: [image a c]}
  evictions:
    - {uid: u1, name: job-1, workload: shop/Job/job, shape: "shop/Job/job#abcdefgh", at: "2027-01-15T10:00:01Z", deadline: "2027-01-15T10:01:31Z", reserved: general-c4d5e6f7, replicas: 3}
  setbacks: [{tried: Eviction, workload: shop/Job/job, at: "2027-01-15T09:00:00Z", reason: no successor, replicas: 3}]
---
# With the price of an eviction.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: calm}
spec:
  disruption: {evictionPrice: "0.1"}
status: {resources: {}, nodes: 0, costPerHour: "0"}
---
# With spare room, a rate of evictions, and successors that start first.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: buffered}
spec:
  preferenceTolerance: 0.5%
  headroom: {cpu: "8", memory: 10%}
  minimum: {cpu: "16", nodes: "2"}
  disruption: {startFirst: false, budgets: [{nodes: 10%}, {evictionsPerHour: 60}]}
status:
  evictions: [{at: "2027-01-15T10:00:01Z", reason: Underutilized, pods: 3}]
  shortfall: {cpu: "2"}
---
apiVersion: provisor.dev/v1alpha1
kind: Machine
metadata:
  name: buffered-c4d5e6f7
  labels: {provisor.dev/provisioner: buffered}
spec:
  provisioner: buffered
  offerings: [{instanceType: m7i.large, zone: us-east-1a, capacityType: spot, price: 0.04}]
status:
  phase: Ready
  disruption: {reason: Underutilized, step: Draining, since: "2027-01-15T10:00:00Z", saving: 0.04, ledBy: general}
  evictions:
    - {uid: u2, name: web-1, workload: shop/ReplicaSet/web, shape: "shop/ReplicaSet/web#abcdefgh", at: "2027-01-15T10:00:01Z", deadline: "2027-01-15T10:01:01Z", ready: 1, startFirst: true}
---
# With spot, reservations and the remaining kubelet settings.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: mixed}
spec:
  kubeletConfiguration:
    evictionSoft: {memory.available: 5%}
    evictionSoftGracePeriod: {memory.available: 1m30s}
    evictionMaxPodGracePeriod: 60
    imageGCHighThresholdPercent: 70
    imageGCLowThresholdPercent: 50
    cpuCFSQuota: false
  spot: {maxShare: 70%, maxPoolShare: 40%}
status:
  interruptions:
    - {instanceType: m7i.large, zone: us-east-1a, count: 1.5, machineHours: 20.25, at: "2027-01-15T08:00:00Z", instances: [i-1]}
---
apiVersion: provisor.dev/v1alpha1
kind: Machine
metadata:
  name: mixed-a2b3c4d5
  labels: {provisor.dev/provisioner: mixed}
  finalizers: [provisor.dev/termination]
spec:
  provisioner: mixed
  offerings: [{instanceType: m7i.large, zone: us-east-1a, capacityType: reserved, price: 0, reservation: cr-1}]
status:
  phase: Launched
  launched: {instanceType: m7i.large, zone: us-east-1a, capacityType: reserved, price: 0, reservation: cr-1}
---
# With the fields of preemption and recovery.
apiVersion: provisor.dev/v1alpha1
kind: PodGroup
metadata: {name: urgent, namespace: default}
spec: {minMember: 2, uniform: [karpenter.sh/capacity-type], recoveryTimeout: Never}
status:
  phase: Inqueue
  reason: Preempting
  message: it takes the room of default/train
  running: 0
  succeeded: 0
  failed: 0
  attempts: 0
  expected: 2
  preemptAfter: "2027-01-15T06:00:00Z"
  belowMinimumSince: "2027-01-15T07:00:00Z"
  stoppedAt: "2027-01-15T07:10:00Z"
  preemption:
    since: "2027-01-15T08:00:00Z"
    victims: [{group: default/train, pods: [a1, a2], whole: true}]
    nodes: {b1: node-1}
    machines: [gpu-a2b3c4d5]
---
apiVersion: provisor.dev/v1alpha1
kind: Queue
metadata: {name: vision}
spec:
  capability: {cpu: "200", costPerHour: "40.5"}
  modelCapability: {h100: 8}
  preemption: {reclaim: true, withinQueue: true, minRuntime: 10m}
  namespaces: [vision]
  usageHalfLife: 24h
status:
  state: Open
  allocated: {}
  pending: 0
  inqueue: 0
  running: 0
  averageAllocated: {cpu: 1500.5}
  averagedAt: "2027-01-15T08:00:00Z"
---
# With the slices of a DRA driver.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata: {name: claimed}
spec:
  devices:
    - resource: nvidia.com/gpu
      source: nvidia.com/gpu
      driver: gpu.nvidia.com
      attributes: {type: {string: gpu}, cores: {int: 0}, ecc: {bool: false}, driverVersion: {version: 580.65.6}}
      capacity: {memory: {value: 22Gi}}
status:
  slices:
    g6.12xlarge:
      at: "2027-01-15T08:00:00Z"
      slices: [{driver: gpu.nvidia.com, count: 4, attributes: {type: {string: gpu}}, capacity: {memory: {value: 21Gi}}}]
