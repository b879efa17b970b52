# docs/kubernetes.md is the guide.

# holdpoint.yaml, as a mapping or as text, without the keys that the chart sets: listen, admin, data_dir, ledger and
# capture. With no rules, every call is blocked.
config:
# Public keys by name. `oncall` is keys/oncall.pub in the configuration.
keys: {}
# Other files to put beside the configuration, by name.
files: {}
# Secrets that only the gate may read. The key `token` of `stripe` is secrets/stripe/token in the configuration.
secrets: []
# More variables for the gate, as a container's `env`.
env: []

ledger:
  # volume, postgres, or ephemeral: a ledger that dies with its pod, after which a retry can run twice.
  kind: volume
  # For the one upgrade that changes a gateway's `kind`: migrate, from a volume to PostgreSQL, or startEmpty.
  change: ""
  # The gateway's. A pod with a sidecar brings its own.
  volume:
    size: 10Gi
    storageClass: ""
    existingClaim: ""
  postgres:
    # A Secret, and its keys: the database's URL, 32 or more random characters that encrypt the gate's keys in the
    # database, and optionally the authority of the database's certificate.
    secretName: ""
    urlKey: url
    secretKey: secret
    caKey: ""
    # Releases that share a database keep their ledgers apart by this.
    schema: ""

image:
  # The capture step's image is this name with -capture after it.
  repository: holdpoint
  # The chart's appVersion if empty.
  tag: ""
  digest: ""
  captureDigest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where the listeners bind. On a cluster with IPv6 pods, "[::]".
bind: 0.0.0.0
# How long a stopping gate has to finish the sends that are under way. After that they are unknown outcomes.
drainSeconds: 120

gateway:
  enabled: true
  # More than one needs PostgreSQL.
  replicas: 1
  resources:
    requests: { cpu: 250m, memory: 128Mi }
    limits: { memory: 1Gi }
  networkPolicy:
    enabled: true
    # Besides the release's own, where pods with the label holdpoint/gateway=RELEASE are agents.
    agentNamespaces: []
    # Where agents may look up names.
    dns:
      - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } }
        podSelector: { matchLabels: { k8s-app: kube-dns } }
    # Who may reach the admin port. By default, any pod but the agents.
    adminFrom:
      - namespaceSelector: {}
  serviceAccount:
    annotations: {}
    # Set it if `identity_providers` fetches the cluster's keys.
    mountToken: false
  podSecurityContext:
    runAsUser: 8470
    runAsGroup: 8470
    fsGroup: 8470
    fsGroupChangePolicy: OnRootMismatch
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

sidecar:
  # Pods of the release's namespace with the label holdpoint/sidecar=RELEASE then run only with the sidecar.
  enabled: false
  # The gate's user, whose traffic is not captured. No other container of the pod may have it.
  uid: 8470
  # With `callers` in the configuration: the one whose calls the captured ones are.
  caller: ""
  # Where DNS may go, as addresses or ranges. By default, the pod's name servers.
  resolvers: []
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, if your Prometheus selects by label.
  labels: {}
  interval: 15s
  # With `tls` in the configuration: the PodMonitor's tlsConfig.
  tlsConfig: {}
