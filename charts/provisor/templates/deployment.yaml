{{- $name := include "provisor.name" . -}}
{{- $files := include "provisor.files" . | trim -}}
{{- $webhook := eq (include "provisor.gateMethod" .) "webhook" -}}
{{- $ownSecret := .Values.gangGate.webhook.existingSecret -}}
{{- $management := include "provisor.managementSecret" . -}}
{{- if $files }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "provisor.metadata" (list . "-files") | nindent 2 }}
binaryData:
  {{- $files | nindent 2 }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "provisor.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "provisor.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "provisor.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* These are read once, at the start, so a change must restart the pods. */}}
        {{- $mounted := $files }}
        {{- if and $webhook (not $ownSecret) }}{{ $mounted = cat $files (include "provisor.certificate" .) }}{{ end }}
        {{- merge (dict "provisor.dev/checksum" (sha256sum $mounted)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "provisor.podSpec" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "provisor.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: provisor
          {{- include "provisor.container" . | nindent 10 }}
          args:
            {{- include "provisor.arguments" . | nindent 12 }}
          env: {{ .Values.extraEnv | toJson }}
          resources: {{ .Values.resources | toJson }}
          ports:
            - {name: http, containerPort: {{ .Values.probePort }}}
            {{- if $webhook }}
            - {name: webhook, containerPort: {{ .Values.gangGate.webhook.port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $files }}
            - {name: files, mountPath: /etc/provisor/files, readOnly: true}
            {{- end }}
            {{- if $webhook }}
            - {name: webhook, mountPath: /etc/provisor/webhook, readOnly: true}
            {{- end }}
            {{- if $management }}
            - {name: management, mountPath: /etc/provisor/management, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        {{- if $files }}
        - {name: files, configMap: {name: {{ printf "%s-files" $name | quote }}}}
        {{- end }}
        {{- if $webhook }}
        - name: webhook
          secret: {secretName: {{ $ownSecret | default (printf "%s-webhook" $name) | quote }}, defaultMode: 288}
        {{- end }}
        {{- if $management }}
        - name: management
          secret:
            secretName: {{ $management | quote }}
            items: [{key: {{ .Values.provider.clusterapi.kubeconfigKey | quote }}, path: kubeconfig}]
            defaultMode: 288
        {{- end }}
