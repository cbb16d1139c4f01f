# For Compose and systemd. The Helm chart writes its own, from its values.
nats:
  replicas: 3
execution:
  run_as: belay-agent
  # If you raise this, raise stop_grace_period or TimeoutStopSec by as much.
  drain_timeout: 5m
approval:
  default: ask
http:
  listen: ":8420"
  url: http://localhost:8420
  tokens:
    - {name: admin, token_env: BELAY_ADMIN_TOKEN, role: admin, projects: ["*"]}
