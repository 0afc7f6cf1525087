{{/* The stem of every object's name. It leaves room for the longest suffix, "-fake-cloud". */}}
{{- define "provisor.name" -}}
{{- $name := ternary .Release.Name (printf "%s-provisor" .Release.Name) (contains "provisor" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "provisor.identity" -}}
app.kubernetes.io/name: provisor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "provisor.selector" -}}
{{ include "provisor.identity" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "provisor.labels" -}}
{{ include "provisor.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of a namespaced object. Takes the root, a suffix for the name, and optionally more labels. */}}
{{- define "provisor.metadata" -}}
{{- $root := index . 0 -}}
name: {{ printf "%s%s" (include "provisor.name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- $more := dict }}
  {{- if gt (len .) 2 }}{{ $more = index . 2 | default dict }}{{ end }}
  {{- merge (include "provisor.labels" $root | fromYaml) $more | toYaml | nindent 2 }}
{{- end -}}

{{- define "provisor.clusterMetadata" -}}
{{- omit (include "provisor.metadata" . | fromYaml) "namespace" | toYaml -}}
{{- end -}}

{{/* A shadow must not wait for, or hold up, an active provisor in the same namespace. */}}
{{- define "provisor.lease" -}}
{{- ternary "provisor-shadow" "provisor" (eq .Values.mode "shadow") -}}
{{- end -}}

{{/* How gangs are gated. Where provisor would never remove a gate, none is added. */}}
{{- define "provisor.gateMethod" -}}
{{- $releases := and (eq .Values.mode "active") .Values.steering (ne .Values.volcano "observer") -}}
{{- ternary .Values.gangGate.method "none" $releases -}}
{{- end -}}

{{/* What the operator's and the fake cloud's pods have in common. */}}
{{- define "provisor.podSpec" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
dnsPolicy: {{ .Values.dnsPolicy }}
priorityClassName: {{ .Values.priorityClassName | quote }}
imagePullSecrets: {{ .Values.imagePullSecrets | toJson }}
nodeSelector: {{ .Values.nodeSelector | toJson }}
tolerations: {{ .Values.tolerations | toJson }}
affinity:
  {{- include "provisor.affinity" . | nindent 2 }}
{{- end -}}

{{- define "provisor.container" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
command: [provisor]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* The user's affinity, narrowed so that provisor never runs on a node that it may remove. Terms are alternatives, so each needs the rule. */}}
{{- define "provisor.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- $nodes := $affinity.nodeAffinity | default dict -}}
{{- $required := $nodes.requiredDuringSchedulingIgnoredDuringExecution | default dict -}}
{{- $terms := $required.nodeSelectorTerms | default (list dict) -}}
{{- $notOurs := dict "key" "provisor.dev/provisioner" "operator" "DoesNotExist" -}}
{{- range $terms -}}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $notOurs) -}}
{{- end -}}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
{{- set $affinity "nodeAffinity" $nodes | toYaml -}}
{{- end -}}

{{/* The webhook's certificate, in base64: the one already installed, else a new one, made once per render. */}}
{{- define "provisor.certificate" -}}
{{- if not (hasKey . "certificate") -}}
{{- $name := include "provisor.name" . -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (printf "%s-webhook" $name)).data -}}
{{- if not $data -}}
{{- $authority := genCA "provisor" 3650 -}}
{{- $served := genSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 $authority -}}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $served.Cert) "tls.key" (b64enc $served.Key) -}}
{{- end -}}
{{- $_ := set . "certificate" $data -}}
{{- end -}}
{{- toYaml .certificate -}}
{{- end -}}

{{/* The body of a binding. Takes the root, the role's kind, and the name that role and ServiceAccount share. */}}
{{- define "provisor.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ index . 2 | quote }}, namespace: {{ (index . 0).Release.Namespace | quote }}}
{{- end -}}
