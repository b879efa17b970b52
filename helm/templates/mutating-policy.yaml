{{- $api := include "holdpoint.mutatingApi" . }}
{{- if and .Values.sidecar.enabled $api }}
{{- $sidecar := include "holdpoint.sidecar" . | fromYaml }}
{{- $grace := int $sidecar.terminationGracePeriodSeconds }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
{{ include "holdpoint.policyMetadata" . }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    {{ include "holdpoint.ownNamespace" . }}
    objectSelector: { matchLabels: { holdpoint/sidecar: {{ quote .Release.Name }} } }
    resourceRules: [{ apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }]
  # They add only what is missing, so a pod that has the sidecar stays as it is.
  mutations:
    {{- range $containers := list "initContainers" "containers" "" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- range $key := empty $containers | ternary (list "initContainers" "volumes" "imagePullSecrets") (list "env" "volumeMounts") }}
          {{- include "holdpoint.patches" (list $containers $key (get $sidecar $key)) | replace "\n" "\n          " }}
          {{- end }}
          []
    {{- end }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?terminationGracePeriodSeconds.orValue(30) >= {{ $grace }} ? []
          : [JSONPatch{op: 'add', path: '/spec/terminationGracePeriodSeconds', value: {{ $grace }}}]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
{{ include "holdpoint.policyMetadata" . }}
spec:
  policyName: {{ include "holdpoint.policyName" . }}
{{- end }}
