{{- $monitoring := .Values.monitoring }}
{{- $ledger := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $tls := (include "holdpoint.given" . | fromJson).tls | default dict }}
{{- $selectors := dict "gateway" (include "holdpoint.gatewaySelector" . | fromYaml) "sidecar" (dict "holdpoint/sidecar" .Release.Name) }}
{{- range $role, $selector := $selectors }}
{{- if and $monitoring.podMonitor (get $.Values $role).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "holdpoint.metadata" (list $ (print "-" $role) $monitoring.labels) }}
spec:
  selector: { matchLabels: {{ toJson $selector }} }
  podMetricsEndpoints:
    - port: holdpoint-admin
      interval: {{ $monitoring.interval }}
      {{- if $tls }}
      scheme: https
      tlsConfig: {{ required "with config.tls, monitoring.tlsConfig must say how Prometheus checks the gate" ($monitoring.tlsConfig | default nil) | toJson }}
      {{- end }}
      relabelings:
        # The alerts expect this job.
        - { action: replace, targetLabel: job, replacement: holdpoint }
        {{- if eq $.Values.ledger.kind "postgres" }}
        # These gates all report the same cases, which the dashboard then counts once.
        - { action: replace, targetLabel: ledger, replacement: {{ quote $ledger }} }
        {{- end }}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "holdpoint.metadata" (list . "" $monitoring.labels) }}
spec: {{- .Files.Get "files/prometheus-alerts.yml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "holdpoint.metadata" (list . "-dashboard" (merge (dict) $monitoring.labels (dict "grafana_dashboard" "1"))) }}
data:
  holdpoint.json: {{ .Files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
