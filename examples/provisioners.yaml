# What provisor may buy. It picks the types, zones and counts itself. The families are those of the
# built-in, made-up catalog.
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata:
  name: general
spec:
  requirements:
    - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [compute, general, memory]}
  limits: {cpu: "500", costPerHour: "20"}
  # Disk and licences. It tips a close choice toward fewer machines.
  machineOverheadPerHour: "0.02"
  disruption:
    # Short, so that you can watch it happen.
    consolidateAfter: 3s
    budgets: [{nodes: 100%}]
---
apiVersion: provisor.dev/v1alpha1
kind: Provisioner
metadata:
  name: gpu
spec:
  requirements:
    - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [gpu]}
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
  # Too few for gang.yaml, which waits until this is 16.
  limits: {nvidia.com/gpu: "8"}
  disruption:
    consolidateAfter: 3s
    budgets: [{nodes: 100%}]
