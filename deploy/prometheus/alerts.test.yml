# promtool test rules *.test.yml
# Each case has series that must fire the alert, beside similar ones that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="blendcast", instance="a"}', values: 1 1 0x8}
      - {series: 'up{job="blendcast", instance="b"}', values: 1 1 0 0 1x6}
      - {series: 'blendcast_ready{job="blendcast", instance="b"}', values: 1x10}
    alert_rule_test:
      - {alertname: BlendcastDown, eval_time: 4m}
      - alertname: BlendcastDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: blendcast, instance: a}
            exp_annotations: &down
              summary: A worker does not answer, or there is none.
              runbook: docs/runbook.md#blendcastdown
      - alertname: BlendcastDown
        eval_time: 20m
        exp_alerts:
          - {exp_labels: {severity: critical}, exp_annotations: *down}

  - interval: 1m
    input_series:
      - {series: 'blendcast_healthy{instance="stalled"}', values: 1 0x9}
      - {series: 'blendcast_healthy{instance="fine"}', values: 1x10}
      - {series: 'blendcast_joined{instance="cut-off"}', values: 1 0x9}
      - {series: 'blendcast_joined{instance="fine"}', values: 1 1 1 1 0 0 1x4}
    alert_rule_test:
      - alertname: BlendcastNoProgress
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: stalled}
            exp_annotations:
              summary: Worker stalled is running but commits nothing.
              runbook: docs/runbook.md#blendcastnoprogress
          - exp_labels: {severity: critical, instance: cut-off}
            exp_annotations:
              summary: Worker cut-off is running but commits nothing.
              runbook: docs/runbook.md#blendcastnoprogress

  - interval: 1m
    input_series:
      - {series: 'blendcast_lag_records{partition="0"}', values: 0+500x30}
      - {series: 'blendcast_lag_records{partition="1"}', values: 90000-500x30}
      - {series: 'blendcast_lag_records{partition="2"}', values: 0+5x30}
    alert_rule_test:
      - alertname: BlendcastLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, partition: "0"}
            exp_annotations:
              summary: Partition 0 is falling further behind.
              runbook: docs/runbook.md#blendcastlaggrowing

  - interval: 1m
    input_series:
      - {series: 'blendcast_restoring_seconds{instance="a"}', values: 0+60x10}
      - {series: 'blendcast_restoring_seconds{instance="b"}', values: 0x4 0+60x5}
      - {series: 'blendcast_transaction_failures_total{instance="a"}', values: 0+3x15}
      - {series: 'blendcast_transaction_failures_total{instance="b"}', values: 0 4x14}
      - {series: 'blendcast_memory_paused{instance="a"}', values: 0 1x9}
      - {series: 'blendcast_memory_paused{instance="b"}', values: 0x10}
    alert_rule_test:
      - alertname: BlendcastRestoreSlow
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Worker a has been restoring for over five minutes.
              runbook: docs/runbook.md#blendcastrestoreslow
      - alertname: BlendcastTransactionsFailing
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Worker a keeps failing to commit, and restores each time.
              runbook: docs/runbook.md#blendcasttransactionsfailing
      - alertname: BlendcastMemoryFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Worker a stopped reading near its memory limit.
              runbook: docs/runbook.md#blendcastmemoryfull

  - interval: 1m
    input_series:
      - {series: 'blendcast_events_total{job="a", type="prediction"}', values: 0+900x20}
      - {series: 'blendcast_events_total{job="a", type="outcome"}', values: 0+100x20}
      - {series: 'blendcast_rejected_total{job="a", reason="late"}', values: 0+1x20}
      - {series: 'blendcast_rejected_total{job="a", reason="bad_value"}', values: 0+50x20}
      - {series: 'blendcast_unmatched_outcomes_total{job="a"}', values: 0+2x20}
      # Nothing that this one is sent is an event.
      - {series: 'blendcast_events_total{job="b", type="outcome"}', values: 0x20}
      - {series: 'blendcast_rejected_total{job="b", reason="bad_json"}', values: 0 3x19}
      - {series: 'blendcast_unmatched_outcomes_total{job="b"}', values: 0x20}
      - {series: 'blendcast_events_total{job="c", type="outcome"}', values: 0+100x20}
      - {series: 'blendcast_unmatched_outcomes_total{job="c"}', values: 0+30x20}
    alert_rule_test:
      - alertname: BlendcastRejections
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: a, reason: bad_value}
            exp_annotations:
              summary: Over 1% of the input is rejected as bad_value.
              runbook: docs/runbook.md#blendcastrejections
          - exp_labels: {severity: warning, job: b, reason: bad_json}
            exp_annotations:
              summary: Over 1% of the input is rejected as bad_json.
              runbook: docs/runbook.md#blendcastrejections
      - alertname: BlendcastOutcomesUnmatched
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: c}
            exp_annotations:
              summary: Over 10% of the outcomes match no prediction.
              runbook: docs/runbook.md#blendcastoutcomesunmatched

  - interval: 1m
    input_series:
      - {series: 'blendcast_group_learned_rounds{group="stopped"}', values: 0+10x150 1500x50}
      - {series: 'blendcast_pending_rounds{group="stopped"}', values: 5x150 5+10x50}
      - {series: 'blendcast_group_learned_rounds{group="closed"}', values: 0+10x150 1500x50}
      - {series: 'blendcast_pending_rounds{group="closed"}', values: 5x200}
      - {series: 'blendcast_group_learned_rounds{group="daily"}', values: 24x10 48x190}
      - {series: 'blendcast_pending_rounds{group="daily"}', values: 0x180 24x20}
    alert_rule_test:
      - {alertname: BlendcastOutcomesMissing, eval_time: 170m}
      - alertname: BlendcastOutcomesMissing
        eval_time: 195m
        exp_alerts:
          - exp_labels: {severity: warning, group: stopped}
            exp_annotations:
              summary: Group "stopped" gets predictions but learns from no outcomes.
              runbook: docs/runbook.md#blendcastoutcomesmissing

  - interval: 1m
    input_series:
      - {series: 'blendcast_group_expert_streams{instance="a", group="g", expert="gone"}', values: 10x20}
      - {series: 'blendcast_group_expert_silent_streams{instance="a", group="g", expert="gone"}', values: 9x20}
      - {series: 'blendcast_group_expert_streams{instance="a", group="g", expert="here"}', values: 1x20}
      - {series: 'blendcast_group_expert_silent_streams{instance="a", group="g", expert="here"}', values: 1x20}
      - {series: 'blendcast_group_expert_streams{instance="b", group="g", expert="here"}', values: 9x20}
      - {series: 'blendcast_group_expert_silent_streams{instance="b", group="g", expert="here"}', values: 0x20}
    alert_rule_test:
      - alertname: BlendcastExpertSilent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, group: g, expert: gone}
            exp_annotations:
              summary: Expert "gone" is silent in half or more of its streams.
              runbook: docs/runbook.md#blendcastexpertsilent

  - interval: 1m
    input_series:
      # A good past does not hide a bad present.
      - {series: 'blendcast_group_loss{group="bad", predictor="blend"}', values: 1000+13x90}
      - {series: 'blendcast_group_loss{group="bad", predictor="median"}', values: 9000+10x90}
      - {series: 'blendcast_group_learned_rounds{group="bad"}', values: 0+20x90}
      - {series: 'blendcast_group_loss{group="level", predictor="blend"}', values: 0+21x90}
      - {series: 'blendcast_group_loss{group="level", predictor="median"}', values: 0+20x90}
      - {series: 'blendcast_group_learned_rounds{group="level"}', values: 0+20x90}
      - {series: 'blendcast_group_loss{group="few", predictor="blend"}', values: 0+30x90}
      - {series: 'blendcast_group_loss{group="few", predictor="median"}', values: 0+10x90}
      - {series: 'blendcast_group_learned_rounds{group="few"}', values: 0+1x90}
      - {series: 'blendcast_group_rounds_over_loss_bound{group="bad"}', values: 0x70 2x20}
      - {series: 'blendcast_group_rounds_over_loss_bound{group="level"}', values: 7x90}
    alert_rule_test:
      - alertname: BlendcastLosingToMedian
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations:
              summary: Group "bad" has over 10% more loss than the plain median.
              runbook: docs/runbook.md#blendcastlosingtomedian
      - alertname: BlendcastLossBoundExceeded
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations:
              summary: Group "bad" has losses above its loss_bound.
              runbook: docs/runbook.md#blendcastlossboundexceeded

  - interval: 1m
    input_series:
      - {series: 'blendcast_regret{stream="over"}', values: 5x10}
      - {series: 'blendcast_regret_bound{stream="over"}', values: 4x10}
      - {series: 'blendcast_loss{stream="over", predictor="blend"}', values: 100x10}
      - {series: 'blendcast_regret{stream="rounding"}', values: 1e-12x10}
      - {series: 'blendcast_regret_bound{stream="rounding"}', values: 0x10}
      - {series: 'blendcast_loss{stream="rounding", predictor="blend"}', values: 100x10}
      - {series: 'blendcast_regret{stream="unbounded"}', values: 50x10}
      - {series: 'blendcast_loss{stream="unbounded", predictor="blend"}', values: 100x10}
    alert_rule_test:
      - alertname: BlendcastRegretOverBound
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, stream: over}
            exp_annotations:
              summary: Stream "over" has more regret than its theorem allows.
              runbook: docs/runbook.md#blendcastregretoverbound
