# Each alert has an entry in docs/runbook.md and a case in a .test.yml file.
groups:
  - name: blendcast-service
    rules:
      - alert: BlendcastDown
        expr: up{job="blendcast"} == 0 or absent(blendcast_ready)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A worker does not answer, or there is none.
          runbook: docs/runbook.md#blendcastdown

      - alert: BlendcastNoProgress
        expr: blendcast_healthy == 0 or blendcast_joined == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} is running but commits nothing."
          runbook: docs/runbook.md#blendcastnoprogress

      - alert: BlendcastLagGrowing
        expr: |
          max by (job, partition) (blendcast_lag_records) > 1000
          and deriv(max by (job, partition) (blendcast_lag_records)[10m:30s]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} is falling further behind."
          runbook: docs/runbook.md#blendcastlaggrowing

      - alert: BlendcastRestoreSlow
        expr: blendcast_restoring_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} has been restoring for over five minutes."
          runbook: docs/runbook.md#blendcastrestoreslow

      - alert: BlendcastTransactionsFailing
        expr: increase(blendcast_transaction_failures_total[15m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} keeps failing to commit, and restores each time."
          runbook: docs/runbook.md#blendcasttransactionsfailing

      - alert: BlendcastMemoryFull
        expr: blendcast_memory_paused == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} stopped reading near its memory limit."
          runbook: docs/runbook.md#blendcastmemoryfull

  - name: blendcast-input
    interval: 1m
    rules:
      - alert: BlendcastRejections
        expr: |
          sum by (job, reason) (increase(blendcast_rejected_total[30m]))
          > on (job) group_left ()
          0.01 * sum by (job) (increase(blendcast_events_total{type!="tick"}[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the input is rejected as {{ $labels.reason }}."
          runbook: docs/runbook.md#blendcastrejections

      # Half an hour for a group that usually learns all day long, and two days for any other.
      - alert: BlendcastOutcomesMissing
        expr: |
          (
            changes(sum by (job, group) (blendcast_group_learned_rounds)[30m:1m]) == 0
            and changes(sum by (job, group) (blendcast_group_learned_rounds)[2d:1m]) > 120
            and delta(sum by (job, group) (blendcast_pending_rounds)[30m:1m]) > 0
          ) or (
            changes(sum by (job, group) (blendcast_group_learned_rounds)[2d:1m]) == 0
            and sum by (job, group) (blendcast_pending_rounds)
              > sum by (job, group) (blendcast_pending_rounds offset 2d)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Group {{ printf "%q" $labels.group }} gets predictions but learns from no outcomes.'
          runbook: docs/runbook.md#blendcastoutcomesmissing

      - alert: BlendcastOutcomesUnmatched
        expr: |
          sum by (job) (increase(blendcast_unmatched_outcomes_total[30m]))
          > 0.1 * sum by (job) (increase(blendcast_events_total{type="outcome"}[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 10% of the outcomes match no prediction.
          runbook: docs/runbook.md#blendcastoutcomesunmatched

      # Expiry is asked for, so it counts only when it is twice what it was at this hour yesterday.
      - alert: BlendcastRoundsDropped
        expr: |
          sum by (job, cause) (increase(blendcast_dropped_rounds_total{cause="max_pending"}[1h])) > 0
          or sum by (job, cause) (increase(blendcast_dropped_rounds_total{cause="expired"}[1h]))
            > 2 * sum by (job, cause) (increase(blendcast_dropped_rounds_total{cause="expired"}[1h] offset 1d))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rounds are dropped unscored ({{ $labels.cause }})."
          runbook: docs/runbook.md#blendcastroundsdropped

      - alert: BlendcastExpertSilent
        expr: |
          sum by (job, group, expert) (blendcast_group_expert_silent_streams)
          >= 0.5 * sum by (job, group, expert) (blendcast_group_expert_streams)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Expert {{ printf "%q" $labels.expert }} is silent in half or more of its streams.'
          runbook: docs/runbook.md#blendcastexpertsilent

  - name: blendcast-learning
    interval: 1m
    rules:
      # Over the last day, or as much of it as Prometheus has seen.
      - alert: BlendcastLosingToMedian
        expr: |
          delta(sum by (job, group) (blendcast_group_loss{predictor="blend"})[1d:5m])
          > 1.1 * (delta(sum by (job, group) (blendcast_group_loss{predictor="median"})[1d:5m]) > 0)
          and delta(sum by (job, group) (blendcast_group_learned_rounds)[1d:5m]) >= 100
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Group {{ printf "%q" $labels.group }} has over 10% more loss than the plain median.'
          runbook: docs/runbook.md#blendcastlosingtomedian

      # The margin is for rounding, which grows with the total loss.
      - alert: BlendcastRegretOverBound
        expr: |
          blendcast_regret - blendcast_regret_bound
          > ignoring (predictor) 1e-9 * blendcast_loss{predictor="blend"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ printf "%q" $labels.stream }} has more regret than its theorem allows.'
          runbook: docs/runbook.md#blendcastregretoverbound

      - alert: BlendcastLossBoundExceeded
        expr: |
          sum by (job, group) (blendcast_group_rounds_over_loss_bound)
          > sum by (job, group) (blendcast_group_rounds_over_loss_bound offset 1h)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Group {{ printf "%q" $labels.group }} has losses above its loss_bound.'
          runbook: docs/runbook.md#blendcastlossboundexceeded
