# Pods that ask for GPUs by claim. The `gpu` Provisioner of provisioners.yaml buys for them.
# On a real cluster NVIDIA's driver brings this class.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.nvidia.com
spec:
  selectors:
    - cel: {expression: device.driver == 'gpu.nvidia.com'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: roomy-card
spec:
  spec:
    devices:
      requests:
        - name: card
          exactly:
            deviceClassName: gpu.nvidia.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('20Gi'))
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 5
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      resourceClaims: [{name: card, resourceClaimTemplateName: roomy-card}]
      containers:
        - name: model
          image: example.com/model
          resources:
            requests: {cpu: "4", memory: 16Gi}
            claims: [{name: card}]
