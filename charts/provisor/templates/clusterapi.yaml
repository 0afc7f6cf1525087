{{- /* The rights in Cluster API's management cluster. If that is another cluster, they are rendered apart and applied there. */}}
{{- if and (eq .Values.provider.name "clusterapi") (not (include "provisor.managementSecret" .)) }}
{{- $v := .Values.provider.clusterapi }}
{{- $name := printf "%s-clusterapi" (include "provisor.name" .) }}
{{- $active := eq .Values.mode "active" }}
{{- if not $v.infrastructure }}
{{- fail "provider.clusterapi.infrastructure must name your provider's machines, such as [azuremachines] or [vspheremachines]" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name | quote }}
  namespace: {{ $v.namespace | quote }}
  labels:
    {{- include "provisor.labels" . | nindent 4 }}
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], resourceNames: [{{ .Values.clusterName | quote }}], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [list]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list{{ if $active }}, create, patch, delete{{ end }}]}
  {{- range $role, $resources := dict "infrastructure" $v.infrastructure "bootstrap" $v.bootstrap "controlplane" $v.controlPlane }}
  {{- range $resources }}
  {{- $parts := splitn "." 2 . }}
  {{- $group := $parts._1 | default (printf "%s.cluster.x-k8s.io" $role) }}
  {{- if eq $role "controlplane" }}
  - {apiGroups: [{{ $group | quote }}], resources: [{{ $parts._0 | quote }}], verbs: [get]}
  {{- else }}
  {{- $stem := $parts._0 | trimSuffix "s" | trimSuffix "template" }}
  - {apiGroups: [{{ $group | quote }}], resources: [{{ printf "%stemplates" $stem | quote }}], verbs: [list]}
  {{- if $active }}
  - {apiGroups: [{{ $group | quote }}], resources: [{{ printf "%ss" $stem | quote }}], verbs: [create]}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ $v.namespace | quote }}
  labels:
    {{- include "provisor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "provisor.name" . | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
