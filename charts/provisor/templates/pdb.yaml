apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "provisor.selector" . | nindent 6 }}
