{{- /* What the gateway's container and the sidecar have in common. */}}

{{- /* Takes the chart's scope, a suffix for the repository, and a digest. */}}
{{- define "holdpoint.image" -}}
{{- $ := first . -}}
image: "{{ $.Values.image.repository }}{{ index . 1 }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}{{ with last . }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- end }}

{{- define "holdpoint.pullSecrets" -}}
[{{ range .Values.image.pullSecrets }}{ name: {{ quote . }} }, {{ end }}]
{{- end }}

{{- define "holdpoint.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
runAsNonRoot: true
capabilities: { drop: [ALL] }
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- /* Takes the chart's scope and a path. The kubelet has no client certificate, so with client_ca it can only connect. */}}
{{- define "holdpoint.probe" -}}
{{- $tls := (include "holdpoint.given" (first .) | fromJson).tls | default dict -}}
{{- if $tls.client_ca -}}
tcpSocket: { port: 8471 }
{{- else -}}
httpGet: { path: {{ last . }}, port: 8471, scheme: {{ empty $tls | ternary "HTTP" "HTTPS" }} }
{{- end }}
timeoutSeconds: 5
{{- end }}

{{- /* The Secrets that are mounted, as JSON: by the name of the volume, which stays the same as others come and go. */}}
{{- define "holdpoint.secrets" -}}
{{- $secrets := dict -}}
{{- range eq .Values.ledger.kind "postgres" | ternary .Values.ledger.postgres.secretName "" | append .Values.secrets | compact -}}
  {{- $_ := set $secrets (printf "holdpoint-secret-%.8s" (sha256sum .)) . -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end }}

{{- define "holdpoint.container" -}}
name: holdpoint
{{ include "holdpoint.image" (list . "" .Values.image.digest) }}
args: [serve]
env: {{- prepend .Values.env (dict "name" "HOLDPOINT_CONFIG" "value" "/etc/holdpoint/holdpoint.yaml") | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
# A start reads the journal, which may be long.
startupProbe:
  {{- include "holdpoint.probe" (list . "/readyz") | nindent 2 }}
  periodSeconds: 1
  failureThreshold: 900
# Slow to give up, since a restart turns the sends under way into unknown outcomes.
livenessProbe:
  {{- include "holdpoint.probe" (list . "/healthz") | nindent 2 }}
  failureThreshold: 6
{{- end }}

{{- /* Whole volumes, without `subPath` or `items`: only then does the kubelet follow every change. */}}
{{- define "holdpoint.mounts" -}}
- { name: holdpoint-config, mountPath: /etc/holdpoint, readOnly: true }
- { name: holdpoint-keys, mountPath: /etc/holdpoint/keys, readOnly: true }
{{- range $volume, $secret := include "holdpoint.secrets" . | fromJson }}
- { name: {{ $volume }}, mountPath: /etc/holdpoint/secrets/{{ $secret }}, readOnly: true }
{{- end }}
- { name: holdpoint-{{ eq .Values.ledger.kind "volume" | ternary "ledger" "data" }}, mountPath: /var/lib/holdpoint }
{{- end }}

{{- /* All but a persistent ledger's. Takes the chart's scope, and "gateway" or "sidecar". */}}
{{- define "holdpoint.volumes" -}}
{{- $ := first . -}}
- { name: holdpoint-config, configMap: { name: {{ include "holdpoint.name" $ }}-{{ last . }} } }
- { name: holdpoint-keys, configMap: { name: {{ include "holdpoint.name" $ }}-keys } }
{{- range $volume, $secret := include "holdpoint.secrets" $ | fromJson }}
- { name: {{ $volume }}, secret: { secretName: {{ quote $secret }} } }
{{- end }}
{{- if ne $.Values.ledger.kind "volume" }}
- { name: holdpoint-data, emptyDir: {} }
{{- end }}
{{- end }}

{{- /* The ports that agents call on the gateway, as JSON by name. */}}
{{- define "holdpoint.agentPorts" -}}
{{- $ports := dict "agents" 8470 -}}
{{- range $name, $upstream := (include "holdpoint.given" . | fromJson).upstreams -}}
  {{- with $upstream.listen -}}
    {{- if not (regexMatch `^(0\.0\.0\.0|\[::\]):[1-9][0-9]*$` (toString .)) -}}
      {{- fail (printf "agents cannot reach config.upstreams.%s.listen on the gateway: write %s:PORT" $name $.Values.bind) -}}
    {{- end -}}
    {{- $port := splitList ":" . | last -}}
    {{- $_ := set $ports (print "agents-" $port) (atoi $port) -}}
  {{- end -}}
{{- end -}}
{{- toJson $ports -}}
{{- end }}

{{- /* What the pods of the gateway and of its migration have in common. */}}
{{- define "holdpoint.gatewayPod" -}}
{{- $gateway := .Values.gateway -}}
serviceAccountName: {{ include "holdpoint.name" . }}
automountServiceAccountToken: {{ $gateway.serviceAccount.mountToken }}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add .Values.drainSeconds 5 }}
securityContext: {{- $gateway.podSecurityContext | default dict | toYaml | nindent 8 }}
imagePullSecrets: {{ include "holdpoint.pullSecrets" . }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $gateway $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
