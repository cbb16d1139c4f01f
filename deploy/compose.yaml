# Three NATS servers and two of each service, on one machine. docs/deploying.md
# says how to make the creds and tls folders, store.key and .env.
name: belay

x-nats: &nats
  image: docker.io/library/nats:2.15.3-alpine
  working_dir: /etc/nats
  entrypoint: [sh, /etc/nats/serve.sh]
  command: [--config, /etc/nats/nats.conf]
  configs:
    - {source: serve, target: /etc/nats/serve.sh}
    - {source: nats, target: /etc/nats/nats.conf}
    - {source: auth, target: /etc/nats/auth.conf}
    - {source: ca, target: /etc/nats/tls/ca.crt}
    - {source: certificate, target: /etc/nats/tls/tls.crt}
  secrets:
    - {source: key, target: /etc/nats/tls/tls.key}
    - {source: store-key, target: /etc/nats/store.key}
  healthcheck:
    test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8222/healthz"]
    interval: 5s
    start_period: 5m
  restart: unless-stopped
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]
  cap_add: [DAC_OVERRIDE] # The key belongs to a user of the host.
  security_opt: ["no-new-privileges:true"]

x-nats-environment: &nats-environment
  CLIENT_LISTEN: 0.0.0.0:4222
  ROUTE_LISTEN: 0.0.0.0:6222
  MONITOR_LISTEN: 127.0.0.1:8222
  ROUTES: '["nats://nats-1:6222", "nats://nats-2:6222", "nats://nats-3:6222"]'
  STORE_DIR: /var/lib/nats
  MAX_STORE: 20GB

x-environment: &environment
  NATS_URL: tls://nats-1:4222,tls://nats-2:4222,tls://nats-3:4222
  NATS_CA: /etc/belay/ca.crt
  NATS_CREDS: /run/secrets/nats.creds
  OTEL_EXPORTER_OTLP_ENDPOINT:

x-client: &client
  # A secret keeps the owner and the mode that it has on the host.
  user: "${BELAY_UID:?set it in .env to the id of the user who owns the creds folder}:0"
  environment: *environment
  configs:
    - {source: belay, target: /etc/belay/belay.yaml}
    - {source: ca, target: /etc/belay/ca.crt}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *client
  command: [--config, /etc/belay/belay.yaml, --data, /var/lib/belay, --monitor, ":8421"]
  depends_on:
    admin: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8421/readyz"]
    interval: 5s
    start_period: 5m
  restart: unless-stopped
  stop_grace_period: 30s

x-projection: &projection
  <<: *service
  build: {context: .., dockerfile: deploy/containers/projection.Containerfile}
  environment:
    <<: *environment
    BELAY_ADMIN_TOKEN: "${BELAY_ADMIN_TOKEN:?set it in .env to the output of openssl rand -hex 24}"
  secrets: [{source: projection, target: /run/secrets/nats.creds}]

# A container's default profile allows no namespaces. So the node is root, with the
# capabilities to run agents as another user, who cannot read its credentials.
x-execution: &execution
  <<: *service
  # It then stops before them, and its last runs can still be recorded.
  depends_on:
    dispatch-1: {condition: service_started}
    approval-1: {condition: service_started}
  build:
    context: ..
    dockerfile: deploy/containers/execution.Containerfile
    args: [AGENTS]
  user: "0:0"
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
  read_only: false
  tmpfs: []
  env_file: [{path: agents.env, required: false}]
  stop_grace_period: 7m # drain_timeout, stop_timeout, and a minute to report.

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-1}
    volumes: ["nats-1:/var/lib/nats"]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-2}
    volumes: ["nats-2:/var/lib/nats"]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, SERVER_NAME: nats-3}
    volumes: ["nats-3:/var/lib/nats"]
    ports: ["127.0.0.1:4224:4222"]

  # It also runs other commands: docker compose run --rm admin verify
  admin:
    <<: *client
    build: {context: .., dockerfile: deploy/containers/cli.Containerfile}
    command: [admin, init, --config, /etc/belay/belay.yaml]
    secrets: [{source: admin, target: /run/secrets/nats.creds}]
    depends_on:
      nats-1: {condition: service_healthy}
      nats-2: {condition: service_healthy}
      nats-3: {condition: service_healthy}

  dispatch-1: &dispatch
    <<: *service
    build: {context: .., dockerfile: deploy/containers/dispatch.Containerfile}
    secrets: [{source: dispatch, target: /run/secrets/nats.creds}]
  dispatch-2: *dispatch

  approval-1: &approval
    <<: *service
    build: {context: .., dockerfile: deploy/containers/approval.Containerfile}
    secrets: [{source: approval, target: /run/secrets/nats.creds}]
  approval-2: *approval

  projection-1:
    <<: *projection
    volumes: ["projection-1:/var/lib/belay"]
    ports: ["127.0.0.1:8420:8420"]
  projection-2:
    <<: *projection
    volumes: ["projection-2:/var/lib/belay"]

  execution-1:
    <<: *execution
    secrets: [{source: execution-1, target: /run/secrets/nats.creds}]
    volumes: ["execution-1:/var/lib/belay", "home-1:/home/belay-agent"]
  execution-2:
    <<: *execution
    secrets: [{source: execution-2, target: /run/secrets/nats.creds}]
    volumes: ["execution-2:/var/lib/belay", "home-2:/home/belay-agent"]

configs:
  belay: {file: belay.yaml}
  nats: {file: nats/nats.conf}
  serve: {file: nats/serve.sh}
  auth: {file: creds/auth.conf}
  ca: {file: tls/ca.crt}
  certificate: {file: tls/tls.crt}

secrets:
  key: {file: tls/tls.key}
  store-key: {file: store.key}
  admin: {file: creds/admin.creds}
  dispatch: {file: creds/dispatch.creds}
  approval: {file: creds/approval.creds}
  projection: {file: creds/projection.creds}
  execution-1: {file: creds/node.execution-1.creds}
  execution-2: {file: creds/node.execution-2.creds}

volumes:
  nats-1:
  nats-2:
  nats-3:
  projection-1:
  projection-2:
  execution-1:
  execution-2:
  home-1:
  home-2:
