image:
  # Where you pushed belay-dispatch, belay-approval, belay-projection,
  # belay-execution and belay-cli. Both are required.
  registry: ""
  tag: ""
  pullSecrets: []

# Secrets that you make first. Each pod mounts only its own file of them.
credsSecret: belay-creds # The files of `belay admin creds`.
tlsSecret: belay-tls # ca.crt, and for the chart's NATS, tls.crt and tls.key.
storeKeySecret: belay-store-key # store.key, with which the chart's NATS encrypts.

# Belay's configuration file. The chart sets nats.max_store and
# execution.drain_timeout from the values below.
config:
  nats:
    replicas: 3
  execution:
    run_as: belay-agent

# Variables for every service, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}

nats:
  # With a URL, the chart uses that cluster and runs none. Include auth.conf there, and set
  # maxStore and an egress rule.
  url: ""
  image: docker.io/library/nats:2.15.3-alpine
  # The servers' max_file_store. Keep it below storage.
  maxStore: 20GB
  storage: 25Gi
  storageClass: ""
  resources:
    requests: {cpu: 500m, memory: 1Gi}

# For each service, tag overrides image.tag, so that it can be upgraded alone, and
# envSecret names a Secret whose keys become its variables.
dispatch:
  replicas: 2
  tag: ""
  envSecret: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

approval:
  replicas: 2
  tag: ""
  envSecret: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}

projection:
  replicas: 2
  tag: ""
  envSecret: ""
  resources:
    requests: {cpu: 100m, memory: 128Mi}

execution:
  # Pod RELEASE-execution-N needs node.RELEASE-execution-N.creds in credsSecret.
  replicas: 2
  tag: ""
  envSecret: ""
  # A pod gets two minutes more to end, which covers the default stop_timeout.
  drainSeconds: 300
  storage: 50Gi
  storageClass: ""
  resources:
    requests: {cpu: "1", memory: 2Gi}

networkPolicy:
  enabled: true
  # Peers, as in a NetworkPolicy's `from`. With none, only Belay's pods reach NATS,
  # and nothing reaches the other ports.
  natsFrom: []
  consoleFrom: []
  metricsFrom: []
  # The services may reach DNS and NATS, and all but dispatch public addresses too.
  # These are further rules for them, as in a NetworkPolicy's `egress`. Agents share their
  # node's rules.
  egress: []
