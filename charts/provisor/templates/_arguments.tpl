{{/* A number from the values, as digits: printed plainly, a million would be 1e+06. */}}
{{- define "provisor.number" -}}
{{- toJson . | trimAll "\"" -}}
{{- end -}}

{{/* The files that the values hold, by the name under which they are mounted. */}}
{{- define "provisor.files" -}}
{{- with .Values.catalog }}
catalog.yaml: {{ b64enc . }}
{{- end }}
{{- with .Values.prices }}
prices.csv: {{ b64enc . }}
{{- end }}
{{- end -}}

{{/* The Secret with the kubeconfig of Cluster API's management cluster, if that is another cluster. */}}
{{- define "provisor.managementSecret" -}}
{{- if eq .Values.provider.name "clusterapi" }}{{ .Values.provider.clusterapi.kubeconfigSecret }}{{ end -}}
{{- end -}}

{{/* The operator's command line. */}}
{{- define "provisor.arguments" -}}
{{- $v := .Values -}}
{{- $ec2 := $v.provider.ec2 -}}
{{- $options := deepCopy $v.provider.options -}}
{{- $flags := dict
  "provider" $v.provider.name
  "cluster-name" $v.clusterName
  "catalog" (ternary "" "/etc/provisor/files/catalog.yaml" (empty $v.catalog))
  "batch-idle" $v.batch.idle
  "batch-max" $v.batch.max
  "overcommit-factor" (include "provisor.number" $v.overcommit.factor)
  "probe-port" (include "provisor.number" $v.probePort)
  "log-format" $v.logFormat
  "log-level" $v.logLevel -}}
{{- if eq $v.provider.name "ec2" -}}
  {{- $_ := required "clusterName must be the name of the EKS cluster when provider.name is ec2" $v.clusterName -}}
  {{- $_ := set $flags "region" (required "provider.ec2.region must be set when provider.name is ec2" $ec2.region) -}}
  {{- with $ec2.interruptionQueue }}{{ $_ := set $options "interruption-queue" . }}{{ end -}}
  {{- if $ec2.isolatedVPC }}{{ $_ := set $options "isolated" "true" }}{{ end -}}
{{- end -}}
{{- if eq $v.provider.name "clusterapi" -}}
  {{- $_ := required "clusterName must be the name of the Cluster when provider.name is clusterapi" $v.clusterName -}}
  {{- $_ := set $options "namespace" $v.provider.clusterapi.namespace -}}
  {{- if include "provisor.managementSecret" . }}{{ $_ := set $options "kubeconfig" "/etc/provisor/management/kubeconfig" }}{{ end -}}
{{- end -}}
{{- if $v.prices }}{{ $_ := set $options "prices" "/etc/provisor/files/prices.csv" }}{{ end -}}
{{- range $flag, $cap := dict "max-machines" $v.limits.machines "max-cost-per-hour" $v.limits.hourlyCost -}}
  {{- if not (kindIs "invalid" $cap) }}{{ $_ := set $flags $flag (include "provisor.number" $cap) }}{{ end -}}
{{- end -}}
- run
{{- range $flag, $value := $flags }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- range $resource, $factor := $v.overcommit.resources }}
- {{ printf "--overcommit-factor=%s=%s" $resource (include "provisor.number" $factor) | quote }}
{{- end }}
{{- range $v.savingsPlans }}
- {{ printf "--savings-plan=%s" . | quote }}
{{- end }}
{{- range $key, $value := $options }}
- {{ printf "--provider-option=%s=%s" $key (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- range $flag, $on := dict "shadow" (eq $v.mode "shadow") "paused" $v.paused "no-steering" (not $v.steering) "observe-volcano" (eq $v.volcano "observer") }}
{{- if $on }}
- --{{ $flag }}
{{- end }}
{{- end }}
{{- if eq $v.volcano "owner" }}
- --volcano=owner
{{- end }}
{{- if eq (include "provisor.gateMethod" .) "webhook" }}
- --webhook-port={{ $v.gangGate.webhook.port }}
- --webhook-cert=/etc/provisor/webhook/tls.crt
- --webhook-key=/etc/provisor/webhook/tls.key
{{- range $v.gangGate.exemptNamespaces }}
- {{ printf "--exempt-namespace=%s" . | quote }}
{{- end }}
{{- end }}
{{- range $v.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end -}}
