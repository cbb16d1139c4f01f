# Each alert has a row in docs/operating.md#runbook. The rules assume one deployment for
# each Prometheus. Test them with `promtool test rules alerts_test.yml`.
groups:
  - name: belay
    rules:
      - alert: BelayServiceMissing
        expr: |
          (
            label_replace(vector(1), "component", "dispatch", "", "")
            or label_replace(vector(1), "component", "execution", "", "")
            or label_replace(vector(1), "component", "approval", "", "")
            or label_replace(vector(1), "component", "projection", "", "")
          ) unless on (component) belay_ready == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.component }} is ready.

      - alert: BelayReplicaNotReady
        expr: belay_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica of {{ $labels.component }} is alive, and takes no work.

      - alert: BelayInboxStalled
        expr: max(belay_inbox_oldest_seconds) > 30 or max(belay_decision_oldest_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Commands and reports wait for dispatch.

      - alert: BelayScreeningStalled
        expr: max(belay_backlog{queue="screening"}) > 0 and sum(increase(belay_requests_total[5m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests wait for the approval service.

      - alert: BelayRunsWaiting
        expr: max(belay_backlog{queue="runs"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Runs wait for a node.

      - alert: BelayPoolFull
        expr: sum by (pool) (belay_node_free_slots) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has no free slot.

      - alert: BelayStartsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(belay_run_start_seconds_bucket[10m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One run in twenty takes over a minute to start.

      - alert: BelayStopsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(belay_stop_seconds_bucket[10m]))) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One Stop in twenty takes over ten seconds.

      - alert: BelayStopFailed
        expr: sum(increase(belay_stops_total{outcome="failed"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A Stop failed, so an agent may still be running.

      - alert: BelayRunsAbandoned
        expr: sum(increase(belay_runs_total{outcome="abandoned"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs were lost with their node.

      - alert: BelayWorkUnsaved
        expr: sum by (cause) (increase(belay_unsaved_checkpoints_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Work is on a node's disk alone ({{ $labels.cause }}).

      - alert: BelayThreadsQuarantined
        expr: max(belay_quarantines) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Threads are quarantined.

      - alert: BelayRequestWaiting
        expr: max(belay_open_request_oldest_seconds) > 4 * 3600
        for: 5m
        labels: {severity: info}
        annotations:
          summary: A request has waited over four hours for an answer.

      - alert: BelayStoreFilling
        expr: max(belay_store_used_bytes / (belay_store_limit_bytes > 0)) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store is over 70% full.

      - alert: BelayStoreFull
        expr: max(belay_store_used_bytes / (belay_store_limit_bytes > 0)) >= 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store is 80% full, and new work is refused.

      - alert: BelayDeadLetters
        expr: max(belay_dead_letters) > max(belay_dead_letters offset 15m)
        labels: {severity: info}
        annotations:
          summary: Input has arrived that could not be decided.

      - alert: BelayProjectionLagging
        expr: belay_projection_lag_commits > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica of projection is behind the journals.
