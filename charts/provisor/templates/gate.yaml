{{- /* These manifests say the same as provisor.api.gate_webhook, and a test holds the two together. */ -}}
{{- define "provisor.gate.conditions" -}}
- name: in-a-group
  expression: >-
    object.metadata.?labels[?'provisor.dev/pod-group'].orValue('') != ''
    || object.metadata.?labels[?'scheduling.x-k8s.io/pod-group'].orValue('') != ''
    || object.metadata.?annotations[?'scheduling.k8s.io/group-name'].orValue('') != ''
- name: not-bound
  expression: object.spec.?nodeName.orValue('') == ''
- name: not-left-to-volcano
  expression: object.spec.?schedulerName.orValue('') != 'volcano' || object.metadata.?labels[?'provisor.dev/pod-group'].orValue('') != ''
- name: not-gated
  expression: "!object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'provisor.dev/gang')"
{{- end -}}

{{- $method := include "provisor.gateMethod" . -}}
{{- $webhook := .Values.gangGate.webhook -}}
{{- $exempt := concat (list "kube-system") .Values.gangGate.exemptNamespaces | uniq -}}
{{- $namespaces := dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $exempt)) -}}
{{- $podCreation := `[{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]` -}}

{{- if eq $method "webhook" }}
{{- $authority := "" }}
{{- if $webhook.existingSecret }}
{{- $authority = required "gangGate.webhook.caBundle must hold the authority of gangGate.webhook.existingSecret" $webhook.caBundle | b64enc }}
{{- else }}
{{- $authority = get (include "provisor.certificate" . | fromYaml) "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "provisor.metadata" (list . "-webhook") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- include "provisor.certificate" . | nindent 2 }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "provisor.clusterMetadata" (list . "-gang-gate") | nindent 2 }}
webhooks:
  - name: gang.provisor.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: {{ include "provisor.name" . | quote }}
        namespace: {{ .Release.Namespace | quote }}
        path: /gate
        port: 443
      caBundle: {{ $authority }}
    rules: {{ $podCreation }}
    namespaceSelector: {{ toJson $namespaces }}
    matchConditions:
      {{- include "provisor.gate.conditions" . | nindent 6 }}
    failurePolicy: {{ $webhook.failurePolicy }}
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 5
{{- else if eq $method "policy" }}
{{- $version := ternary "v1" "v1beta1" (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "provisor.clusterMetadata" (list . "-gang-gate") | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector: {{ toJson $namespaces }}
    resourceRules: {{ $podCreation }}
  matchConditions:
    {{- include "provisor.gate.conditions" . | nindent 4 }}
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: 'provisor.dev/gang'}]}}"
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "provisor.clusterMetadata" (list . "-gang-gate") | nindent 2 }}
spec:
  policyName: {{ include "provisor.name" . }}-gang-gate
{{- end }}
