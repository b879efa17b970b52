{{- /* What a guarded pod gets. The template below, the mutating policy and `holdpoint inject` all apply this. */}}
{{- define "holdpoint.sidecar" -}}
{{- $uid := int .Values.sidecar.uid -}}
release: {{ quote .Release.Name }}
namespace: {{ quote .Release.Namespace }}
initContainers:
  - name: holdpoint-capture
    {{- include "holdpoint.image" (list . "-capture" .Values.image.captureDigest) | nindent 4 }}
    args:
      - capture
      - --uid={{ $uid }}
      - --port=8472
      {{- range .Values.sidecar.resolvers }}
      - {{ print "--resolver=" . | quote }}
      {{- end }}
      {{- /* A tool in the same pod is on loopback, which is otherwise not captured. */}}
      {{- range (include "holdpoint.given" . | fromJson).upstreams }}
      {{- $url := .url | default "" | lower | urlParse }}
      {{- if regexMatch `^((.+\.)?localhost\.?|127\.[0-9.]+|0\.0\.0\.0|[0:]+[01]?|::ffff:127\..+)$` $url.hostname }}
      - --local-port={{ regexFind `:[0-9]+$` $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) }}
      {{- end }}
      {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    resources: {{ .Values.sidecar.resources | default dict | toJson }}
    securityContext:
      {{- $root := dict "runAsUser" 0 "runAsNonRoot" false "capabilities" (dict "add" (list "NET_ADMIN")) }}
      {{- mergeOverwrite (include "holdpoint.restricted" . | fromYaml) $root | toYaml | nindent 6 }}
  - {{ include "holdpoint.container" . | indent 4 | trim }}
    # A native sidecar: the containers after it start once its probe passes, and it stops after them.
    restartPolicy: Always
    ports: [{ name: holdpoint-admin, containerPort: 8471 }]
    resources: {{ .Values.sidecar.resources | default dict | toJson }}
    securityContext:
      {{- include "holdpoint.restricted" . | nindent 6 }}
      runAsUser: {{ $uid }}
      runAsGroup: {{ $uid }}
    volumeMounts:
      {{- include "holdpoint.mounts" . | nindent 6 }}
      - { name: holdpoint-ca, mountPath: /run/holdpoint/ca }
volumes:
  {{- include "holdpoint.volumes" (list . "sidecar") | nindent 2 }}
  - { name: holdpoint-ca, emptyDir: { medium: Memory, sizeLimit: 4Mi } }
imagePullSecrets: {{ include "holdpoint.pullSecrets" . }}
terminationGracePeriodSeconds: {{ int .Values.drainSeconds }}
env:
  {{- range list "SSL_CERT_FILE" "CURL_CA_BUNDLE" "REQUESTS_CA_BUNDLE" "NODE_EXTRA_CA_CERTS" "GIT_SSL_CAINFO" "PIP_CERT" "AWS_CA_BUNDLE" "CARGO_HTTP_CAINFO" }}
  - { name: {{ . }}, value: /run/holdpoint/ca/ca.pem }
  {{- end }}
volumeMounts:
  - { name: holdpoint-ca, mountPath: /run/holdpoint/ca, readOnly: true }
{{- end }}

{{- /*
For a chart that depends on this one. Takes this chart's scope, and the text of one Pod or workload:
  include "holdpoint.inject" (list .Subcharts.holdpoint (include "agent.deployment" .))
*/}}
{{- define "holdpoint.inject" -}}
{{- $ := first . -}}
{{- if not $.Values.sidecar.enabled }}{{ fail "holdpoint.inject needs sidecar.enabled" }}{{ end -}}
{{- $sidecar := include "holdpoint.sidecar" $ | fromYaml -}}
{{- if regexMatch `(?ms)^\w.*^---.*^\w` (last .) }}{{ fail "holdpoint.inject takes one document" }}{{ end -}}
{{- $object := last . | fromYaml -}}
{{- with $object.Error }}{{ fail (print "holdpoint.inject cannot read its manifest: " .) }}{{ end -}}
{{- if ne (dig "metadata" "namespace" $sidecar.namespace $object) $sidecar.namespace -}}
  {{- fail "holdpoint.inject guards only pods of the release's namespace" -}}
{{- end -}}
{{- $pod := dig "spec" "jobTemplate" $object $object | dig "spec" "template" $object -}}
{{- if not (dig "spec" "containers" nil $pod) }}{{ fail "holdpoint.inject found no containers" }}{{ end -}}
{{- $metadata := $pod.metadata | default dict -}}
{{- $_ := set ($metadata.labels | default dict) "holdpoint/sidecar" $sidecar.release | set $metadata "labels" | set $pod "metadata" -}}
{{- range concat ($pod.spec.initContainers | default list) $pod.spec.containers -}}
  {{- include "holdpoint.prepend" (list . $sidecar "env" "volumeMounts") -}}
{{- end -}}
{{- include "holdpoint.prepend" (list $pod.spec $sidecar "initContainers" "volumes" "imagePullSecrets") -}}
{{- $_ := dig "terminationGracePeriodSeconds" 30 $pod.spec | max $sidecar.terminationGracePeriodSeconds | set $pod.spec "terminationGracePeriodSeconds" -}}
{{- toYaml $object -}}
{{- end }}

{{- /* Takes a mapping, the sidecar, and keys of lists in both. Puts first those of the sidecar's items whose names are new. */}}
{{- define "holdpoint.prepend" -}}
{{- $target := first . -}}
{{- $sidecar := index . 1 -}}
{{- range $key := slice . 2 -}}
  {{- $own := get $target $key | default list -}}
  {{- $names := list -}}
  {{- range $own }}{{ $names = append $names .name }}{{ end -}}
  {{- $new := list -}}
  {{- range get $sidecar $key }}{{ if not (has .name $names) }}{{ $new = append $new . }}{{ end }}{{ end -}}
  {{- if $new }}{{ $_ := concat $new $own | set $target $key }}{{ end -}}
{{- end -}}
{{- end }}
