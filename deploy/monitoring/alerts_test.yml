# Each alert is quiet for the first half hour, and fires in the second.
rule_files: [alerts.yml]
tests:
  - name: BelayServiceMissing
    interval: 1m
    input_series:
      - {series: 'belay_ready{component="dispatch"}', values: 1x60}
      - {series: 'belay_ready{component="execution"}', values: 1x60}
      - {series: 'belay_ready{component="approval"}', values: 1x60}
      - {series: 'belay_ready{component="dispatch", instance="b"}', values: 0x60}
      - {series: 'belay_ready{component="projection"}', values: 1x30 stale}
    alert_rule_test:
      - {alertname: BelayServiceMissing, eval_time: 30m}
      - alertname: BelayServiceMissing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, component: projection}
            exp_annotations:
              summary: No replica of projection is ready.

  - name: BelayReplicaNotReady
    interval: 1m
    input_series:
      - {series: 'belay_ready{component="execution"}', values: 1x20 0x5 1x3 0x30}
    alert_rule_test:
      - {alertname: BelayReplicaNotReady, eval_time: 30m}
      - alertname: BelayReplicaNotReady
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, component: execution}
            exp_annotations:
              summary: A replica of execution is alive, and takes no work.

  - name: BelayInboxStalled
    interval: 1m
    input_series:
      - {series: 'belay_inbox_oldest_seconds', values: 1x30 60+60x30}
    alert_rule_test:
      - {alertname: BelayInboxStalled, eval_time: 30m}
      - alertname: BelayInboxStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Commands and reports wait for dispatch.

  - name: BelayInboxStalled by input that is not stored
    interval: 1m
    input_series:
      - {series: 'belay_inbox_oldest_seconds', values: 0x60}
      - {series: 'belay_decision_oldest_seconds{instance="a"}', values: 0x60}
      - {series: 'belay_decision_oldest_seconds{instance="b"}', values: 1x30 60+60x30}
    alert_rule_test:
      - {alertname: BelayInboxStalled, eval_time: 30m}
      - alertname: BelayInboxStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Commands and reports wait for dispatch.

  - name: BelayScreeningStalled
    interval: 1m
    input_series:
      - {series: 'belay_backlog{queue="screening"}', values: 1x60}
      - {series: 'belay_requests_total{outcome="allowed"}', values: 0+1x30 30x30}
    alert_rule_test:
      - {alertname: BelayScreeningStalled, eval_time: 30m}
      - alertname: BelayScreeningStalled
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Requests wait for the approval service.

  - name: BelayRunsWaiting
    interval: 1m
    input_series:
      - {series: 'belay_backlog{queue="runs"}', values: 0x30 2x30}
      - {series: 'belay_backlog{queue="inbox"}', values: 5x60}
    alert_rule_test:
      - {alertname: BelayRunsWaiting, eval_time: 30m}
      - alertname: BelayRunsWaiting
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Runs wait for a node.

  - name: BelayPoolFull
    interval: 1m
    input_series:
      - {series: 'belay_node_free_slots{pool="gpu", instance="a"}', values: 0x60}
      - {series: 'belay_node_free_slots{pool="gpu", instance="b"}', values: 1x30 0x30}
      - {series: 'belay_node_free_slots{pool="default"}', values: 8x60}
    alert_rule_test:
      - {alertname: BelayPoolFull, eval_time: 30m}
      - alertname: BelayPoolFull
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, pool: gpu}
            exp_annotations:
              summary: Pool gpu has no free slot.

  - name: BelayStartsSlow
    interval: 1m
    input_series:
      - {series: 'belay_run_start_seconds_bucket{le="60"}', values: 0+10x30 300x30}
      - {series: 'belay_run_start_seconds_bucket{le="120"}', values: 0+10x60}
      - {series: 'belay_run_start_seconds_bucket{le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: BelayStartsSlow, eval_time: 30m}
      - alertname: BelayStartsSlow
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One run in twenty takes over a minute to start.

  - name: BelayStopsSlow
    interval: 1m
    input_series:
      - {series: 'belay_stop_seconds_bucket{le="10"}', values: 0+10x30 300x30}
      - {series: 'belay_stop_seconds_bucket{le="30"}', values: 0+10x60}
      - {series: 'belay_stop_seconds_bucket{le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: BelayStopsSlow, eval_time: 30m}
      - alertname: BelayStopsSlow
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One Stop in twenty takes over ten seconds.

  - name: BelayStopFailed
    interval: 1m
    input_series:
      - {series: 'belay_stops_total{outcome="failed"}', values: 0x30 1x30}
      - {series: 'belay_stops_total{outcome="stopped"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: BelayStopFailed, eval_time: 30m}
      - alertname: BelayStopFailed
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A Stop failed, so an agent may still be running.

  - name: BelayRunsAbandoned
    interval: 1m
    input_series:
      - {series: 'belay_runs_total{outcome="abandoned"}', values: 0x30 1x30}
      - {series: 'belay_runs_total{outcome="failed"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: BelayRunsAbandoned, eval_time: 30m}
      - alertname: BelayRunsAbandoned
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Runs were lost with their node.

  - name: BelayWorkUnsaved
    interval: 1m
    input_series:
      - {series: 'belay_unsaved_checkpoints_total{cause="failed"}', values: 0x30 1x30}
      - {series: 'belay_unsaved_checkpoints_total{cause="omitted"}', values: 0x50 1x10}
    alert_rule_test:
      - {alertname: BelayWorkUnsaved, eval_time: 30m}
      - alertname: BelayWorkUnsaved
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, cause: failed}
            exp_annotations:
              summary: Work is on a node's disk alone (failed).
      - alertname: BelayWorkUnsaved
        eval_time: 52m
        exp_alerts:
          - exp_labels: {severity: warning, cause: omitted}
            exp_annotations:
              summary: Work is on a node's disk alone (omitted).

  - name: BelayThreadsQuarantined
    interval: 1m
    input_series:
      - {series: 'belay_quarantines', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: BelayThreadsQuarantined, eval_time: 30m}
      - alertname: BelayThreadsQuarantined
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Threads are quarantined.

  - name: BelayRequestWaiting
    interval: 1m
    input_series:
      - {series: 'belay_open_request_oldest_seconds', values: 12600+60x60}
    alert_rule_test:
      - {alertname: BelayRequestWaiting, eval_time: 30m}
      - alertname: BelayRequestWaiting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: A request has waited over four hours for an answer.

  - name: BelayStoreFilling
    interval: 1m
    input_series:
      - {series: 'belay_store_used_bytes', values: 69x30 71x30}
      - {series: 'belay_store_limit_bytes', values: 0x30 100x30}
    alert_rule_test:
      - {alertname: BelayStoreFilling, eval_time: 30m}
      - alertname: BelayStoreFilling
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The store is over 70% full.

  - name: BelayStoreFull
    interval: 1m
    input_series:
      - {series: 'belay_store_used_bytes', values: 79x30 80x30}
      - {series: 'belay_store_limit_bytes', values: 100x60}
    alert_rule_test:
      - {alertname: BelayStoreFull, eval_time: 30m}
      - alertname: BelayStoreFull
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store is 80% full, and new work is refused.

  - name: BelayDeadLetters
    interval: 1m
    input_series:
      - {series: 'belay_dead_letters', values: 3x30 4x30}
    alert_rule_test:
      - {alertname: BelayDeadLetters, eval_time: 30m}
      - alertname: BelayDeadLetters
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Input has arrived that could not be decided.

  - name: BelayProjectionLagging
    interval: 1m
    input_series:
      - {series: 'belay_projection_lag_commits', values: 0x20 9x5 0x3 500x30}
    alert_rule_test:
      - {alertname: BelayProjectionLagging, eval_time: 30m}
      - alertname: BelayProjectionLagging
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica of projection is behind the journals.
