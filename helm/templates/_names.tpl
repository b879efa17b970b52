{{- define "holdpoint.name" -}}
{{- $name := contains "holdpoint" .Release.Name | ternary .Release.Name (print .Release.Name "-holdpoint") | replace "." "-" -}}
{{- /* A suffix must still fit in 63 characters, and two releases must not get one name. */ -}}
{{- gt (len $name) 54 | ternary (printf "%.45s-%.8s" $name (sha256sum $name)) $name -}}
{{- end }}

{{- define "holdpoint.labels" -}}
app.kubernetes.io/name: holdpoint
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "holdpoint.gatewaySelector" -}}
app.kubernetes.io/name: holdpoint
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/component: gateway
{{- end }}

{{- /* Takes the chart's scope, a suffix for the name and, optionally, more labels. */}}
{{- define "holdpoint.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ include "holdpoint.name" $ }}{{ index . 1 }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (include "holdpoint.labels" $ | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- define "holdpoint.claim" -}}
{{- .Values.ledger.volume.existingClaim | default (print (include "holdpoint.name" .) "-ledger") -}}
{{- end }}
