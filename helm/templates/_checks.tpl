{{- /*
What a guarded pod must not be, in CEL over a Pod or a workload. The validating policy and `holdpoint inject` both
evaluate this, so it uses no function that only Kubernetes has.
*/}}
{{- define "holdpoint.checks" -}}
{{- $uid := int .Values.sidecar.uid -}}
{{- $secrets := include "holdpoint.secrets" . | fromJson | values -}}
{{- range .Values.env }}{{ $secrets = dig "valueFrom" "secretKeyRef" "name" "" . | append $secrets }}{{ end -}}
{{- $secrets = compact $secrets | uniq | sortAlpha | toJson -}}
{{- $ours := `['holdpoint-capture', 'holdpoint']` -}}
{{- $private := list "holdpoint-ledger" "holdpoint-data" "holdpoint-config" "holdpoint-keys" | toJson -}}
variables:
  - name: workload
    expression: dyn(object).spec
  - name: pod
    expression: >-
      object.kind == 'Pod' ? variables.workload
      : object.kind == 'CronJob' ? variables.workload.jobTemplate.spec.template.spec
      : variables.workload.template.spec
  - name: security
    expression: "has(variables.pod.securityContext) ? variables.pod.securityContext : {}"
  - name: volumes
    expression: "has(variables.pod.volumes) ? variables.pod.volumes : []"
  - name: agents
    expression: >-
      (has(variables.pod.initContainers) ? variables.pod.initContainers : []).filter(c, !(c.name in {{ $ours }}))
      + variables.pod.containers
      + (has(variables.pod.ephemeralContainers) ? variables.pod.ephemeralContainers : [])
  - name: secured
    expression: variables.agents.filter(c, has(c.securityContext))
  - name: claims
    expression: >-
      variables.volumes.filter(v, v.name == 'holdpoint-ledger' && has(v.persistentVolumeClaim))
      .map(v, v.persistentVolumeClaim.claimName)
validations:
  {{- range list "hostNetwork" "hostPID" "hostIPC" "shareProcessNamespace" }}
  {{- include "holdpoint.demand" (list
    (printf "!has(variables.pod.%s) || variables.pod.%s == false" . .)
    (printf "%s would let the agent get around the sidecar: take it out" .)) }}
  {{- end }}

  {{- include "holdpoint.forbid" (list "agents"
    (print "it.name in " $ours)
    "has a name that the sidecar needs: rename it") }}
  {{- include "holdpoint.forbid" (list "agents"
    "!(has(it.securityContext) && has(it.securityContext.runAsUser)) && !has(variables.security.runAsUser)"
    "must set runAsUser, since its image could name the user of the gate") }}
  {{- include "holdpoint.forbid" (list "agents"
    (printf `has(it.securityContext) && has(it.securityContext.runAsUser) ? it.securityContext.runAsUser == %d
      : has(variables.security.runAsUser) && variables.security.runAsUser == %d` $uid $uid)
    (printf "runs as user %d, whose traffic is not captured: choose another runAsUser" $uid)) }}
  {{- include "holdpoint.forbid" (list "secured"
    "has(it.securityContext.privileged) && it.securityContext.privileged != false"
    "is privileged, and could undo the capture") }}
  {{- include "holdpoint.forbid" (list "agents"
    `!(has(it.securityContext) && has(it.securityContext.allowPrivilegeEscalation)
      && it.securityContext.allowPrivilegeEscalation == false)`
    "must set allowPrivilegeEscalation: false, or a setuid program could become the user of the gate") }}
  {{- include "holdpoint.forbid" (list "agents"
    `!(has(it.securityContext) && has(it.securityContext.capabilities) && has(it.securityContext.capabilities.drop)
      && 'ALL' in it.securityContext.capabilities.drop)`
    "must set capabilities.drop: [ALL], since the default NET_RAW and SETUID get around the capture") }}
  {{- include "holdpoint.forbid" (list "secured"
    `has(it.securityContext.capabilities) && has(it.securityContext.capabilities.add)
      && it.securityContext.capabilities.add.exists(c, c != 'NET_BIND_SERVICE')`
    "adds a capability other than NET_BIND_SERVICE: NET_ADMIN and others get around the capture") }}
  {{- include "holdpoint.forbid" (list "agents"
    (print "has(it.targetContainerName) && it.targetContainerName in " $ours)
    "would share the processes of the gate: target another container") }}
  {{- include "holdpoint.forbid" (list "agents"
    (printf `has(it.volumeMounts) && it.volumeMounts.exists(m, m.name in %s || m.name.startsWith('holdpoint-secret-')
      || m.name == 'holdpoint-ca' && !(has(m.readOnly) && m.readOnly == true))
      || has(it.volumeDevices) && it.volumeDevices.exists(d, d.name in %s)` $private $private)
    "mounts a volume of the sidecar: it may have only holdpoint-ca, read-only") }}
  {{- if ne $secrets "[]" }}
  {{- include "holdpoint.forbid" (list "agents"
    (printf `has(it.envFrom) && it.envFrom.exists(e, has(e.secretRef) && e.secretRef.name in %s)
      || has(it.env) && it.env.exists(e, has(e.valueFrom) && has(e.valueFrom.secretKeyRef)
      && e.valueFrom.secretKeyRef.name in %s)` $secrets $secrets)
    "reads a Secret of the gate: give it a placeholder, or a Secret of its own") }}
  {{- include "holdpoint.forbid" (list "volumes"
    (printf `!it.name.startsWith('holdpoint-secret-') && (has(it.secret) && it.secret.secretName in %s
      || has(it.projected) && has(it.projected.sources)
      && it.projected.sources.exists(s, has(s.secret) && s.secret.name in %s))` $secrets $secrets)
    "holds a Secret of the gate, which only the sidecar may mount") }}
  {{- end }}
  {{- include "holdpoint.forbid" (list "volumes"
    "has(it.hostPath)"
    "is a hostPath, through which the agent could reach the node and the files of the gate") }}
  {{- include "holdpoint.forbid" (list "volumes"
    (printf `has(it.persistentVolumeClaim) && (it.persistentVolumeClaim.claimName == '%s'
      || it.name != 'holdpoint-ledger' && it.persistentVolumeClaim.claimName in variables.claims)`
      (.Values.gateway.enabled | ternary (include "holdpoint.claim" .) ""))
    "is a ledger that a gate already uses: give it a claim of its own") }}

  {{- if eq .Values.ledger.kind "volume" }}
  {{- include "holdpoint.demand" (list
    `size(variables.claims) > 0 || has(variables.workload.volumeClaimTemplates)
      && variables.workload.volumeClaimTemplates.exists(t, t.metadata.name == 'holdpoint-ledger')`
    "the sidecar needs a persistentVolumeClaim volume, or a claim template, named holdpoint-ledger; or set ledger.kind to postgres or ephemeral") }}
  {{- include "holdpoint.demand" (list
    "has(variables.security.fsGroup)"
    "the pod must set securityContext.fsGroup, to any group, so that the sidecar can write its ledger") }}
  {{- include "holdpoint.demand" (list
    `size(variables.claims) == 0 || object.kind != 'DaemonSet'
      && [object.kind == 'CronJob' ? variables.workload.jobTemplate.spec : variables.workload].all(w,
        (!has(w.replicas) || w.replicas <= 1) && (!has(w.parallelism) || w.parallelism <= 1))`
    "several pods cannot share one ledger volume: use a StatefulSet with a claim template, or set ledger.kind to postgres") }}
  {{- include "holdpoint.demand" (list
    `size(variables.claims) == 0 || object.kind != 'Deployment'
      || has(variables.workload.strategy) && has(variables.workload.strategy.type) && variables.workload.strategy.type == 'Recreate'`
    "set strategy.type: Recreate, since a new pod cannot open the ledger while the old one has it") }}
  {{- include "holdpoint.demand" (list
    `size(variables.claims) == 0 || object.kind != 'CronJob'
      || has(variables.workload.concurrencyPolicy) && variables.workload.concurrencyPolicy != 'Allow'`
    "set concurrencyPolicy: Forbid, since a new pod cannot open the ledger while the old one has it") }}
  {{- end }}
{{- end }}

{{- /* Takes what must hold, and the message. */}}
{{- define "holdpoint.demand" }}
  - expression: {{ regexReplaceAll `\s+` (first .) " " | quote }}
    messageExpression: {{ last . | squote | quote }}
{{- end }}

{{- /* Takes the variable with a list of containers or volumes, what must hold of none of them as `it`, and the message. */}}
{{- define "holdpoint.forbid" }}
  {{- $found := regexReplaceAll `\s+` (index . 1) " " | printf "variables.%s.filter(it, %s)" (first .) }}
  - expression: {{ printf "size(%s) == 0" $found | quote }}
    messageExpression: {{ printf "'%s ' + string(%s[0].name) + ' %s'" (eq (first .) "volumes" | ternary "volume" "container") $found (last .) | quote }}
{{- end }}
