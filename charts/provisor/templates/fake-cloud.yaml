{{- if eq .Values.provider.name "fake" }}
{{- /* Not in crds/, which a real cluster gets too. They outlive the release, as a cloud's instances do, and ones that something else installed are left alone. */}}
{{- range .Files.Get "files/fake-crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $present := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" "provisor.dev/release" "" $present }}
{{- $release := printf "%s/%s" $.Release.Namespace $.Release.Name }}
{{- if or (not $present) (eq $owner $release) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "provisor.dev/release" $release) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- if eq .Values.mode "active" }}
{{- $name := printf "%s-fake-cloud" (include "provisor.name" .) }}
{{- $metadata := include "provisor.metadata" (list . "-fake-cloud") }}
{{- $clusterMetadata := include "provisor.clusterMetadata" (list . "-fake-cloud") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
# It plays kubelets, which create Nodes and report on pods: rights that the operator itself never gets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- $clusterMetadata | nindent 2 }}
rules:
  - {apiGroups: [fake.provisor.dev], resources: [fakeinstances], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- $clusterMetadata | nindent 2 }}
{{ include "provisor.binding" (list . "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $clusterMetadata | nindent 2 }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $clusterMetadata | nindent 2 }}
  namespace: kube-node-lease
{{ include "provisor.binding" (list . "Role" $name) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "provisor.identity" . | nindent 6 }}
      app.kubernetes.io/component: fake-cloud
  template:
    metadata:
      labels:
        {{- include "provisor.identity" . | nindent 8 }}
        app.kubernetes.io/component: fake-cloud
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "provisor.podSpec" . | nindent 6 }}
      containers:
        - name: fake-cloud
          {{- include "provisor.container" . | nindent 10 }}
          args: [fake-cloud, --log-format={{ .Values.logFormat }}]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
{{- end }}
{{- end }}
