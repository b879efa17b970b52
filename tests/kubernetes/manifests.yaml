# Manifests as people write them: comments, anchors, merges, both styles of list, and empty values.
---
apiVersion: v1
kind: ConfigMap
metadata: { name: prompts }
data:
  greeting: "Grüße ✓"
  script: |
    ---
    containers: none
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: &labels
      app: support
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 5 # It has nothing to save.
      securityContext:
        runAsUser: 1000
        fsGroup: 1000
      initContainers:
      # Fetches the prompts.
      - name: setup
        image: agent
        securityContext: &safe
          allowPrivilegeEscalation: false
          capabilities: { drop: [ALL] }
        volumeMounts: []
        command:
        - sh
        - -c
        - |
          echo "é"

      containers:
        - &agent
          name: agent
          image: 'agent:1.10'   # Pinned.
          securityContext: *safe
          env:
            - name: DEBUG
              value: "no"
        - <<: *agent
          name: second
        - name: third
          image: agent
          env:
          securityContext: *safe
      volumes:
      - name: holdpoint-ledger
        persistentVolumeClaim: { claimName: support }
      - name: prompts
        configMap: { name: prompts, defaultMode: 0440 }
--- # Nothing is in this one.
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 0 3 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          securityContext: { runAsUser: 1000, fsGroup: 1000 }
          volumes: [{ name: holdpoint-ledger, persistentVolumeClaim: { claimName: nightly } }]
          containers:
            - { name: agent, image: agent, securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } } }
