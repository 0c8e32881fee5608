# The cases that span days, in longer steps.
rule_files: [alerts.yml]
evaluation_interval: 30m

tests:
  - interval: 4m
    input_series:
      - {series: 'blendcast_group_learned_rounds{group="daily"}', values: 24x760}
      - {series: 'blendcast_pending_rounds{group="daily"}', values: 24x360 48x400}
      - {series: 'blendcast_dropped_rounds_total{job="usual", cause="expired"}', values: 0+100x410}
      - {series: 'blendcast_dropped_rounds_total{job="more", cause="expired"}', values: 0+100x370 37000+900x40}
      - {series: 'blendcast_dropped_rounds_total{job="full", cause="max_pending"}', values: 0x380 1+1x30}
      - {series: 'blendcast_dropped_rounds_total{job="full", cause="deleted"}', values: 0x380 1+1x30}
    alert_rule_test:
      - {alertname: BlendcastOutcomesMissing, eval_time: 40h}
      - alertname: BlendcastOutcomesMissing
        eval_time: 49h
        exp_alerts:
          - exp_labels: {severity: warning, group: daily}
            exp_annotations:
              summary: Group "daily" gets predictions but learns from no outcomes.
              runbook: docs/runbook.md#blendcastoutcomesmissing
      - alertname: BlendcastRoundsDropped
        eval_time: 26h30m
        exp_alerts:
          - exp_labels: {severity: warning, job: more, cause: expired}
            exp_annotations:
              summary: Rounds are dropped unscored (expired).
              runbook: docs/runbook.md#blendcastroundsdropped
          - exp_labels: {severity: warning, job: full, cause: max_pending}
            exp_annotations:
              summary: Rounds are dropped unscored (max_pending).
              runbook: docs/runbook.md#blendcastroundsdropped
