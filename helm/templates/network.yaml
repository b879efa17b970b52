{{- if and .Values.gateway.enabled .Values.gateway.networkPolicy.enabled }}
{{- $policy := .Values.gateway.networkPolicy }}
{{- $namespaces := prepend $policy.agentNamespaces .Release.Namespace | uniq }}
{{- $agents := dict "matchLabels" (dict "holdpoint/gateway" .Release.Name) | toJson }}
{{- $gateway := dict "matchLabels" (include "holdpoint.gatewaySelector" . | fromYaml) | toJson }}
{{- $ports := list }}
{{- range include "holdpoint.agentPorts" . | fromJson }}{{ $ports = append $ports (dict "port" .) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "holdpoint.metadata" (list . "") }}
spec:
  podSelector: {{ $gateway }}
  policyTypes: [Ingress]
  ingress:
    # The gate adds credentials to calls, so only its agents may make any.
    - ports: {{ toJson $ports }}
      from:
        - podSelector: {{ $agents }}
          namespaceSelector:
            matchExpressions: [{ key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }} }]
    - ports: [{ port: 8471 }]
      from: {{ toJson $policy.adminFrom }}
{{- range $namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "holdpoint.name" $ }}-agents.{{ $.Release.Namespace }}
  namespace: {{ quote . }}
  labels: {{- include "holdpoint.labels" $ | nindent 4 }}
spec:
  podSelector: {{ $agents }}
  policyTypes: [Egress]
  egress:
    - ports: {{ toJson $ports }}
      to:
        - podSelector: {{ $gateway }}
          namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: {{ quote $.Release.Namespace }} } }
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
      to: {{ toJson $policy.dns }}
{{- end }}
{{- end }}
