{{- if .Values.sidecar.enabled }}
{{- $checks := include "holdpoint.checks" . | fromYaml }}
{{- $isLabelled := printf ".?metadata.?labels[?'holdpoint/sidecar'].orValue('') == '%s'" .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "holdpoint.policyMetadata" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    {{ include "holdpoint.ownNamespace" . }}
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/ephemeralcontainers] }
      # Their pods are checked anyway. This tells whoever applies them, and sees how many pods there will be.
      - { apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets] }
      - { apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs] }
  matchConditions:
    - name: has-the-label
      expression: >-
        object.kind == 'Pod' ? dyn(object){{ $isLabelled }} || oldObject != null && dyn(oldObject){{ $isLabelled }}
        : dyn(object).spec.?jobTemplate.orValue(dyn(object)).spec.template{{ $isLabelled }}
    # A finalizer must come off even if the checks have changed since the pod was made.
    - name: changes-what-is-checked
      expression: >-
        oldObject == null || dyn(object).spec != dyn(oldObject).spec
        || (dyn(object){{ $isLabelled }}) != (dyn(oldObject){{ $isLabelled }})
  variables: {{- toYaml $checks.variables | nindent 4 }}
  validations:
    - expression: object.kind != 'Pod' || dyn(object){{ $isLabelled }}
      message: the label holdpoint/sidecar keeps this pod under its checks, and cannot be changed
    - expression: >-
        {{ if include "holdpoint.mutatingApi" . }}object.kind != 'Pod' || {{ end -}}
        has(variables.pod.initContainers) && size(variables.pod.initContainers) >= 2
        && variables.pod.initContainers[0].name == 'holdpoint-capture'
        && variables.pod.initContainers[1].name == 'holdpoint'
        && variables.pod.initContainers[1].?restartPolicy.orValue('') == 'Always'
      message: "the pod must start with the init containers holdpoint-capture and holdpoint: `holdpoint inject` adds them"
    - expression: >-
        object.kind != 'Pod' || oldObject == null || !has(variables.pod.initContainers)
        || variables.pod.initContainers.all(c, !c.name.startsWith('holdpoint')
        || dyn(oldObject).spec.initContainers.exists(old, old.name == c.name && old.image == c.image))
      message: "the sidecar of a running pod keeps its image: replace the pod"
    {{- toYaml $checks.validations | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "holdpoint.policyMetadata" . }}
spec:
  policyName: {{ include "holdpoint.policyName" . }}
  validationActions: [Deny]
{{- end }}
