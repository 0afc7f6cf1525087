{{- $name := include "provisor.name" . -}}
{{- $fake := eq .Values.provider.name "fake" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
  annotations: {{ .Values.serviceAccount.annotations | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "provisor.lease" . }}]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
{{ include "provisor.binding" (list . "Role" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "provisor.clusterMetadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, services, persistentvolumes, persistentvolumeclaims, limitranges, podtemplates]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [provisor.dev], resources: [provisioners, machines, podgroups, queues], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
  {{- if $fake }}
  - {apiGroups: [fake.provisor.dev], resources: [fakeinstances], verbs: [get, list]}
  - {apiGroups: [fake.provisor.dev], resources: [fakeclouds], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "provisor.clusterMetadata" (list . "") | nindent 2 }}
{{ include "provisor.binding" (list . "ClusterRole" $name) }}

{{- if eq .Values.mode "active" }}
{{- /* Releases in different namespaces share no Lease, so both would buy. This role's fixed name lets only one exist. */}}
{{- $writer := "provisor:active" }}
{{- $owner := dig "metadata" "annotations" dict (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" $writer) }}
{{- $release := printf "%s/%s" (get $owner "meta.helm.sh/release-namespace") (get $owner "meta.helm.sh/release-name") }}
{{- if not (has $release (list "/" (printf "%s/%s" .Release.Namespace .Release.Name))) }}
{{- fail (printf "the release %s is already active on this cluster, and two would both buy for the same pods; uninstall it, or set mode=shadow" $release) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $writer | quote }}
  labels:
    {{- include "provisor.labels" . | nindent 4 }}
rules:
  - {apiGroups: [provisor.dev], resources: [machines], verbs: [get, create, patch, delete]}
  - apiGroups: [provisor.dev]
    resources: [provisioners, provisioners/status, machines/status, podgroups, podgroups/status, queues/status]
    verbs: [patch]
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [events, pods/eviction], verbs: [create]}
  # For pods on a node that is dead, or whose termination grace period is over.
  - {apiGroups: [""], resources: [pods], verbs: [get, delete]}
  {{- if .Values.steering }}
  - {apiGroups: [""], resources: [pods, pods/status], verbs: [patch]}
  {{- end }}
  {{- if ne .Values.volcano "observer" }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status, queues/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io], resources: [podgroups], verbs: [patch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
  {{- if $fake }}
  - {apiGroups: [fake.provisor.dev], resources: [fakeinstances], verbs: [create, patch, delete]}
  - {apiGroups: [fake.provisor.dev], resources: [fakeclouds], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "provisor.clusterMetadata" (list . "-active") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $writer | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
