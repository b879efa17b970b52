{{- if not (or .Values.gateway.enabled .Values.sidecar.enabled) }}
{{- fail "there is nothing to install: set gateway.enabled or sidecar.enabled" }}
{{- end }}
{{- range list .Values.keys .Values.files }}
{{- range $name, $text := . }}
{{- if contains "PRIVATE KEY-----" $text }}
{{- fail (printf "%s is a private key, and would be in a ConfigMap: give the public key, or list a Secret under `secrets`" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- range list "holdpoint.yaml" "keys" "secrets" }}
{{- if hasKey $.Values.files . }}{{ fail (printf "the chart uses the name %s: rename it in `files`" .) }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "holdpoint.metadata" (list . "-keys") }}
{{- with .Values.keys }}
data:
  {{- range $name, $key := . }}
  {{ trimSuffix ".pub" $name | printf "%s.pub" | quote }}: {{ toJson $key }}
  {{- end }}
{{- end }}
{{- range $role := list "gateway" "sidecar" }}
{{- if (get $.Values $role).enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "holdpoint.metadata" (list $ (print "-" $role)) }}
data: {{- merge (dict "holdpoint.yaml" (include "holdpoint.config" (list $ $role))) $.Values.files | toYaml | nindent 2 }}
{{- end }}
{{- end }}
