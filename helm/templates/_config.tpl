{{- /* The user's configuration as a mapping, for what the chart has to know of it. */}}
{{- define "holdpoint.given" -}}
{{- $config := .Values.config | default dict -}}
{{- if kindIs "string" $config -}}
  {{- $config = fromYaml $config | default dict -}}
  {{- with $config.Error }}{{ fail (print "config is not a YAML mapping: " .) }}{{ end -}}
{{- end -}}
{{- range $key, $instead := dict "listen" "bind" "admin" "bind" "data_dir" "ledger" "ledger" "ledger" "capture" "sidecar" -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "the chart sets config.%s: take it out, and see the value `%s`" $key $instead) -}}
  {{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{- /* The keys that the chart sets. Takes the chart's scope, and "gateway" or "sidecar". */}}
{{- define "holdpoint.ownKeys" -}}
{{- $ := first . -}}
{{- $isSidecar := eq (last .) "sidecar" -}}
listen: "{{ $isSidecar | ternary "127.0.0.1" $.Values.bind }}:8470"
admin: "{{ $.Values.bind }}:8471"
data_dir: /var/lib/holdpoint
{{- if eq $.Values.ledger.kind "postgres" }}
{{- with $.Values.ledger.postgres }}
{{- $folder := required "ledger.postgres.secretName must name the Secret with the database's URL" .secretName | print "secrets/" }}
ledger:
  postgres: { file: {{ $folder }}/{{ .urlKey }} }
  {{- with .secretKey }}
  secret: { file: {{ $folder }}/{{ . }} }
  {{- end }}
  {{- with .caKey }}
  ca: {{ $folder }}/{{ . }}
  {{- end }}
  {{- with .schema }}
  schema: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
{{- if $isSidecar }}
capture:
  port: 8472
  ca_bundle: /run/holdpoint/ca/ca.pem
  {{- if (include "holdpoint.given" $ | fromJson).callers }}
  caller: {{ required "with config.callers, sidecar.caller must name one of them" $.Values.sidecar.caller | quote }}
  {{- else if $.Values.sidecar.caller }}
  {{- fail "sidecar.caller is not among config.callers" }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* The whole file. Text is kept as it is and comes first, so that the gate's errors name its lines. */}}
{{- define "holdpoint.config" -}}
{{- $config := (first .).Values.config | default "" -}}
{{- $own := include "holdpoint.ownKeys" . -}}
{{- $text := printf "%s\n%s\n" (kindIs "string" $config | ternary $config (toYaml $config) | trimSuffix "\n") $own -}}
{{- if not (deepEqual (fromYaml $text) (merge (fromYaml $own) (include "holdpoint.given" (first .) | fromJson))) -}}
  {{- fail "config, as text, must be one YAML document with each top-level key at the start of a line" -}}
{{- end -}}
{{- $text -}}
{{- end }}
