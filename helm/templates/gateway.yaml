{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- $isShared := eq .Values.ledger.kind "postgres" }}
{{- $ports := include "holdpoint.agentPorts" . | fromJson }}
{{- if and (gt (int $gateway.replicas) 1) (not $isShared) }}
{{- fail "several replicas need ledger.kind=postgres: with a ledger each, a retry that reaches another replica would run again" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "holdpoint.metadata" (list . "") }}
  {{- with $gateway.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "holdpoint.metadata" (list . "") }}
  annotations: { holdpoint/ledger: {{ .Values.ledger.kind }} }
spec:
  # A gate would begin a new ledger in the database before the old one had arrived.
  replicas: {{ eq .Values.ledger.change "migrate" | ternary 0 (int $gateway.replicas) }}
  {{- if $isShared }}
  strategy: { type: RollingUpdate, rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } }
  {{- else }}
  # One process owns the ledger, so the old pod goes first.
  strategy: { type: Recreate }
  {{- end }}
  selector:
    matchLabels: {{- include "holdpoint.gatewaySelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "holdpoint.gatewaySelector" . | fromYaml) ($gateway.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # Only these keys need a restart. The rest of the configuration is reloaded.
        holdpoint/restart-for: {{ include "holdpoint.ownKeys" (list . "gateway") | sha256sum | quote }}
        {{- with $gateway.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "holdpoint.gatewayPod" . | nindent 6 }}
      {{- if $isShared }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "holdpoint.gatewaySelector" . | nindent 14 }}
      {{- end }}
      containers:
        - {{ include "holdpoint.container" . | indent 10 | trim }}
          readinessProbe:
            {{- /* A database that is away would take every replica out of the Service, and reads with them. */}}
            {{- include "holdpoint.probe" (list . (ternary "/healthz" "/readyz" (eq .Values.ledger.kind "postgres"))) | nindent 12 }}
            periodSeconds: 5
          # Nodes go on sending it new connections for a moment after the pod is deleted.
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          ports:
            - { name: holdpoint-admin, containerPort: 8471 }
            {{- range $name, $port := $ports }}
            - { name: {{ $name }}, containerPort: {{ $port }} }
            {{- end }}
          resources: {{ $gateway.resources | default dict | toJson }}
          securityContext: {{- include "holdpoint.restricted" . | nindent 12 }}
          volumeMounts: {{- include "holdpoint.mounts" . | nindent 12 }}
      volumes:
        {{- include "holdpoint.volumes" (list . "gateway") | nindent 8 }}
        {{- if eq .Values.ledger.kind "volume" }}
        - { name: holdpoint-ledger, persistentVolumeClaim: { claimName: {{ include "holdpoint.claim" . | quote }} } }
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "holdpoint.metadata" (list . "") }}
spec:
  selector: {{- include "holdpoint.gatewaySelector" . | nindent 4 }}
  # MCP sessions and console sign-ins live in one replica.
  sessionAffinity: ClientIP
  ports:
    - { name: admin, port: 8471 }
    {{- range $name, $port := $ports }}
    - { name: {{ $name }}, port: {{ $port }} }
    {{- end }}
{{- if and (eq .Values.ledger.kind "volume") (not .Values.ledger.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "holdpoint.metadata" (list . "-ledger") }}
  annotations:
    # It is the only memory of what was sent, so it outlives the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: {{ .Values.ledger.volume.size }} } }
  {{- with .Values.ledger.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- if gt (int $gateway.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "holdpoint.metadata" (list . "") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "holdpoint.gatewaySelector" . | nindent 6 }}
{{- end }}
{{- end }}
