{{- $ledger := .Values.ledger }}
{{- $name := include "holdpoint.name" . }}
{{- if eq $ledger.change "migrate" }}
{{- if or (ne $ledger.kind "postgres") (not .Values.gateway.enabled) .Values.sidecar.enabled }}
{{- fail "ledger.change=migrate moves the volume of a gateway into PostgreSQL: it needs ledger.kind=postgres, and no sidecars" }}
{{- end }}
apiVersion: batch/v1
kind: Job
{{ include "holdpoint.metadata" (list . "-migrate") }}
spec:
  # It fails for as long as the old pod drains.
  backoffLimit: 10
  template:
    spec:
      {{- include "holdpoint.gatewayPod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        {{- $container := omit (include "holdpoint.container" . | fromYaml) "args" "startupProbe" "livenessProbe" }}
        - {{ toYaml $container | indent 10 | trim }}
          args: [ledger, migrate]
          resources: {{ .Values.gateway.resources | default dict | toJson }}
          securityContext: {{- include "holdpoint.restricted" . | nindent 12 }}
          volumeMounts: {{- include "holdpoint.mounts" . | nindent 12 }}
      volumes:
        {{- range include "holdpoint.volumes" (list . "gateway") | fromYamlArray }}
        {{- if ne .name "holdpoint-data" }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
        - { name: holdpoint-data, persistentVolumeClaim: { claimName: {{ include "holdpoint.claim" . | quote }} } }
{{- else if not $ledger.change }}
{{- /* With an empty ledger, a retry of any earlier call would run again. */}}
{{- $before := lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "metadata" "annotations" "holdpoint/ledger" "ephemeral" }}
{{- if not (has $before (list "ephemeral" $ledger.kind)) }}
{{- fail (printf "the ledger is %s, and %s would start empty: set ledger.change to migrate or startEmpty" $before $ledger.kind) }}
{{- end }}
{{- with lookup "batch/v1" "Job" .Release.Namespace (print $name "-migrate") }}
{{- if not (dig "status" "succeeded" 0 .) }}
{{- fail (printf "the job %s-migrate has not succeeded: wait for it, or read its log" $name) }}
{{- end }}
{{- end }}
{{- end }}
