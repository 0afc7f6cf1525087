# Two teams deserve 8 GPUs each. While the job in gang.yaml borrows all 16, the other team takes its share back.
apiVersion: provisor.dev/v1alpha1
kind: Queue
metadata:
  name: default
spec:
  deserved: {nvidia.com/gpu: "8"}
---
apiVersion: provisor.dev/v1alpha1
kind: Queue
metadata:
  name: vision
spec:
  deserved: {nvidia.com/gpu: "8"}
  preemption: {reclaim: true}
---
apiVersion: provisor.dev/v1alpha1
kind: PodGroup
metadata:
  name: tune
spec:
  queue: vision
  minMember: 2
  minResources: {cpu: "56", memory: 224Gi, nvidia.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {app: tune, provisor.dev/pod-group: tune}
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: worker
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: "28", memory: 112Gi}
            limits: {nvidia.com/gpu: "4"}
