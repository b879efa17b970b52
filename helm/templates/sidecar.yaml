{{- if .Values.sidecar.enabled }}
{{- range $name, $upstream := (include "holdpoint.given" . | fromJson).upstreams }}
{{- if and $upstream.listen (not (regexMatch `^(127\.0\.0\.1|\[::1\]):` (toString $upstream.listen))) }}
{{- fail (printf "any pod could call through config.upstreams.%s.listen on a sidecar: take it out, or write 127.0.0.1:PORT in a release without a gateway" $name) }}
{{- end }}
{{- end }}
# What `holdpoint inject` reads.
apiVersion: v1
kind: ConfigMap
{{ include "holdpoint.metadata" (list . "-inject") }}
data:
  sidecar.json: {{ print (include "holdpoint.sidecar" .) "\n" (include "holdpoint.checks" .) | fromYaml | toJson | toJson }}
---
# Its name resolves to every sidecar, for receipts and operators.
apiVersion: v1
kind: Service
{{ include "holdpoint.metadata" (list . "-sidecars") }}
spec:
  clusterIP: None
  # An agent that waits for a receipt may not be ready.
  publishNotReadyAddresses: true
  selector: { holdpoint/sidecar: {{ quote .Release.Name }} }
  ports: [{ name: admin, port: 8471 }]
{{- end }}
