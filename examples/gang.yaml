# A training job whose four workers are of no use unless all of them run.
apiVersion: provisor.dev/v1alpha1
kind: PodGroup
metadata:
  name: train
spec:
  minMember: 4
  minResources: {cpu: "112", memory: 448Gi, nvidia.com/gpu: "16"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # Without this rule, pods that are preempted count as failures.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: train
        # This makes the pod a member of the PodGroup.
        provisor.dev/pod-group: train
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
