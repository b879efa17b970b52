{{- /* The API version of MutatingAdmissionPolicy, if the cluster serves it. */}}
{{- define "holdpoint.mutatingApi" -}}
{{- $found := "" -}}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" -}}
  {{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}{{ $found = . }}{{ end -}}
{{- end -}}
{{- $found -}}
{{- end }}

{{- /* A policy and its binding have no namespace, so their name holds the release's. */}}
{{- define "holdpoint.policyMetadata" -}}
metadata:
  name: {{ include "holdpoint.policyName" . }}
  labels: {{- include "holdpoint.labels" . | nindent 4 }}
{{- end }}

{{- define "holdpoint.policyName" -}}
{{ include "holdpoint.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "holdpoint.ownNamespace" -}}
namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: {{ quote .Release.Namespace }} } }
{{- end }}

{{- /* A value as a CEL literal. Kubernetes takes a map of mixed types only if each value is dyn. */}}
{{- define "holdpoint.cel" -}}
{{- if kindIs "map" . -}}
  { {{- range $key, $value := . }}{{ toJson $key }}: dyn({{ include "holdpoint.cel" $value }}), {{ end -}} }
{{- else if kindIs "slice" . -}}
  [{{ range . }}dyn({{ include "holdpoint.cel" . }}), {{ end }}]
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}

{{- /*
CEL terms with the patches that put first those items whose names are new, each followed by a plus. Takes the key of a
list of containers, or "" for the pod itself; the key of the list to add to; and the items.
*/}}
{{- define "holdpoint.patches" }}
{{- $containers := first . }}
{{- $key := index . 1 }}
{{- $each := "[object.spec].transformList(i, it, " }}
{{- $path := printf "'/spec/%s'" $key }}
{{- if $containers }}
  {{- $each = printf "object.spec.?%s.orValue([]).transformList(i, it, !(it.name in ['holdpoint-capture', 'holdpoint']) && " $containers }}
  {{- $path = printf "'/spec/%s/' + string(i) + '/%s'" $containers $key }}
{{- end }}
{{- with last . }}
{{ $each }}!has(it.{{ $key }}), JSONPatch{op: 'add', path: {{ $path }}, value: []}) +
{{- range reverse . }}
{{ $each }}!it.?{{ $key }}.orValue([]).exists(own, own.name == {{ toJson .name }}),
JSONPatch{op: 'add', path: {{ $path }} + '/0', value: {{ include "holdpoint.cel" . }}}) +
{{- end }}
{{- end }}
{{- end }}
