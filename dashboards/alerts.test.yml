# promtool test rules dashboards/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a monitor that stays down, but not one that blinks
    interval: 1m
    input_series:
      - series: up{job="sandwatch", instance="a"}
        values: "1 0 1 1 0x10"
    alert_rule_test:
      - { eval_time: 1m, alertname: SandwatchDown }
      - { eval_time: 5m, alertname: SandwatchDown }
      - eval_time: 6m
        alertname: SandwatchDown
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: critical }
            exp_annotations:
              summary: "sandwatch on a is down."
              description: "Nothing is recorded there, and lookups of names fail in policed sandboxes. Egress rules still hold. Read its log, and start it."

  - name: a monitor under any job name, but no other target
    interval: 1m
    input_series:
      - series: up{job="nodes", instance="a"}
        values: "1 0x10"
      - series: sandwatch_build_info{job="nodes", instance="a", version="1"}
        values: "1 stale"
      - series: up{job="nodes", instance="b"}
        values: "1 0x10"
    alert_rule_test:
      - eval_time: 10m
        alertname: SandwatchDown
        exp_alerts:
          - exp_labels: { job: nodes, instance: a, severity: critical }
            exp_annotations:
              summary: "sandwatch on a is down."
              description: "Nothing is recorded there, and lookups of names fail in policed sandboxes. Egress rules still hold. Read its log, and start it."

  - name: no monitor at all
    interval: 1m
    input_series:
      - series: sandwatch_build_info{job="sandwatch", instance="a"}
        values: "1 1 stale"
    alert_rule_test:
      - { eval_time: 6m, alertname: SandwatchAbsent }
      - eval_time: 7m
        alertname: SandwatchAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No sandwatch is being scraped."
              description: "Check that it runs, and that Prometheus has it as a target."

  - name: three restarts, but not one
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "0 60 60 180 240"
    alert_rule_test:
      - { eval_time: 2m, alertname: SandwatchRestarting }
      - eval_time: 4m
        alertname: SandwatchRestarting
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "sandwatch on a keeps restarting."
              description: "Read its log, and check its memory limit."

  - name: a stalled monitor
    interval: 1m
    input_series:
      - series: sandwatch_heartbeat_age_seconds{job="sandwatch", instance="a"}
        values: "1 1 61 1"
    alert_rule_test:
      - { eval_time: 1m, alertname: SandwatchBlind }
      - eval_time: 2m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: critical, cause: stalled }
            exp_annotations:
              summary: "sandwatch on a has stopped reading events."
              description: "Egress rules still hold. Read its log, and restart it."
      - { eval_time: 3m, alertname: SandwatchBlind }

  - name: an unprotected sandbox, for as long as it lives
    interval: 1m
    input_series:
      - series: sandwatch_sandboxes{job="sandwatch", instance="a", mode="enforce", state="unprotected"}
        values: "0 1x19 0"
      - series: sandwatch_sandboxes{job="sandwatch", instance="a", mode="enforce", state="normal"}
        values: "3x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="unprotected_sandbox", severity="critical"}
        values: "0 1x30"
    alert_rule_test:
      - { eval_time: 0m, alertname: SandwatchBlind }
      - eval_time: 2m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: critical, cause: unprotected }
            exp_annotations:
              summary: "A sandbox on a is, or was, not fully watched and policed."
              description: "`sandwatch alerts --rule unprotected_sandbox` there says which, and why."
      - eval_time: 20m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: critical, cause: unprotected }
            exp_annotations:
              summary: "A sandbox on a is, or was, not fully watched and policed."
              description: "`sandwatch alerts --rule unprotected_sandbox` there says which, and why."
      - { eval_time: 21m, alertname: SandwatchBlind }

  - name: an unprotected sandbox that no scrape saw
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="unprotected_sandbox", severity="critical"}
        values: "0x9 1x20"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchBlind }
      - eval_time: 10m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: critical, cause: unprotected }
            exp_annotations:
              summary: "A sandbox on a is, or was, not fully watched and policed."
              description: "`sandwatch alerts --rule unprotected_sandbox` there says which, and why."
      - { eval_time: 16m, alertname: SandwatchBlind }

  - name: a further loss under an old alert
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_events_total{job="sandwatch", instance="a", kind="loss"}
        values: "1x9 2x20"
      - series: sandwatch_events_total{job="sandwatch", instance="a", kind="exec"}
        values: "0+9x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="event_loss", severity="warning"}
        values: "1x30"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchBlind }
      - eval_time: 10m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning, cause: event_loss }
            exp_annotations:
              summary: "The record on a has a hole."
              description: "`sandwatch alerts --rule event_loss` there says whose, and when."
      - { eval_time: 16m, alertname: SandwatchBlind }

  - name: a blind spot with no lost event
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="event_loss", severity="warning"}
        values: "0x9 1x20"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchBlind }
      - eval_time: 10m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning, cause: event_loss }
            exp_annotations:
              summary: "The record on a has a hole."
              description: "`sandwatch alerts --rule event_loss` there says whose, and when."
      - { eval_time: 16m, alertname: SandwatchBlind }

  - name: calls that can't be read
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="no_call_source", severity="warning"}
        values: "0x9 1x20"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchBlind }
      - eval_time: 10m
        alertname: SandwatchBlind
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning, cause: no_call_source }
            exp_annotations:
              summary: "A sandbox's tool calls can't be read on a."
              description: "`sandwatch alerts --rule no_call_source` there says whose. Check its tool_logs."
      - { eval_time: 16m, alertname: SandwatchBlind }

  - name: one finding, but none that is info or has a rule of its own
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="egress_denied", severity="warning"}
        values: "0x9 1x20"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="outlived_call", severity="info"}
        values: "0x9 1x20"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="event_loss", severity="warning"}
        values: "0x9 1x20"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchFinding }
      - eval_time: 10m
        alertname: SandwatchFinding
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, rule: egress_denied, severity: warning }
            exp_annotations:
              summary: "A sandbox on a raised egress_denied."
              description: "`sandwatch alerts --rule egress_denied` there names the sandbox and the call."
      - { eval_time: 16m, alertname: SandwatchFinding }

  - name: a finding before the first scrape
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "0x30"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="egress_denied", severity="critical"}
        values: "_ 1x20"
    alert_rule_test:
      - eval_time: 1m
        alertname: SandwatchFinding
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, rule: egress_denied, severity: critical }
            exp_annotations:
              summary: "A sandbox on a raised egress_denied."
              description: "`sandwatch alerts --rule egress_denied` there names the sandbox and the call."
      - { eval_time: 6m, alertname: SandwatchFinding }

  - name: a finding after a restart, with the same count as before it
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x9 590x20"
      - series: sandwatch_alerts_total{job="sandwatch", instance="a", rule="egress_denied", severity="warning"}
        values: "1x30"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchFinding }
      - eval_time: 10m
        alertname: SandwatchFinding
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, rule: egress_denied, severity: warning }
            exp_annotations:
              summary: "A sandbox on a raised egress_denied."
              description: "`sandwatch alerts --rule egress_denied` there names the sandbox and the call."
      - { eval_time: 16m, alertname: SandwatchFinding }

  - name: a failed action
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_actions_total{job="sandwatch", instance="a", action="kill", status="error"}
        values: "0x9 1x20"
      - series: sandwatch_actions_total{job="sandwatch", instance="a", action="kill", status="ok"}
        values: "0+1x30"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchActionFailed }
      - eval_time: 10m
        alertname: SandwatchActionFailed
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, action: kill, status: error, severity: critical }
            exp_annotations:
              summary: "sandwatch on a failed to kill a sandbox."
              description: "`sandwatch sandbox list` there shows how each stands."
      - { eval_time: 16m, alertname: SandwatchActionFailed }

  - name: a forgotten sandbox
    interval: 1m
    input_series:
      - series: sandwatch_sandbox_state{job="sandwatch", instance="a", sandbox="box", state="frozen"}
        values: "1x20"
    alert_rule_test:
      - { eval_time: 14m, alertname: SandwatchSandboxHeld }
      - eval_time: 15m
        alertname: SandwatchSandboxHeld
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, sandbox: box, state: frozen, severity: warning }
            exp_annotations:
              summary: "box on a is still frozen."
              description: "Resume it or kill it with `sandwatch sandbox`."

  - name: lasting lag or a filling buffer, but no burst
    interval: 1m
    input_series:
      - series: sandwatch_lag_seconds{job="sandwatch", instance="a"}
        values: "9 0 9 9 0x3"
      - series: sandwatch_ring_fill_ratio{job="sandwatch", instance="a"}
        values: "0x3 0.7 0 0 0"
    alert_rule_test:
      - { eval_time: 0m, alertname: SandwatchLagging }
      - { eval_time: 3m, alertname: SandwatchLagging }
      - eval_time: 4m
        alertname: SandwatchLagging
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "sandwatch on a is falling behind."
              description: "Events may soon be lost. Give it more CPU, or find the busiest sandbox on the dashboard."
      - { eval_time: 5m, alertname: SandwatchLagging }

  - name: a nearly full map
    interval: 1m
    input_series:
      - series: sandwatch_map_entries{job="sandwatch", instance="a", map="processes"}
        values: "90 91x10"
      - series: sandwatch_map_max_entries{job="sandwatch", instance="a", map="processes"}
        values: "100x11"
    alert_rule_test:
      - { eval_time: 5m, alertname: SandwatchMapNearlyFull }
      - eval_time: 6m
        alertname: SandwatchMapNearlyFull
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, map: processes, severity: warning }
            exp_annotations:
              summary: "The kernel map processes on a is nearly full."
              description: "Look for a runaway sandbox, or run fewer on that node."

  - name: a skipped sensor
    interval: 1m
    input_series:
      - series: sandwatch_sensor_skips_total{job="sandwatch", instance="a"}
        values: "0x4 2x30"
    alert_rule_test:
      - { eval_time: 4m, alertname: SandwatchSensorSkipped }
      - eval_time: 6m
        alertname: SandwatchSensorSkipped
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "The kernel skipped a sensor of sandwatch on a."
              description: "An event of a sandbox may be missing. Enforcement is not affected."
      - { eval_time: 25m, alertname: SandwatchSensorSkipped }

  - name: a full disk, and later a dropped record
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_store_failing{job="sandwatch", instance="a"}
        values: "0 1 0x28"
      - series: sandwatch_store_dropped_total{job="sandwatch", instance="a"}
        values: "0x9 1x20"
    alert_rule_test:
      - eval_time: 1m
        alertname: SandwatchHistoryFailing
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "sandwatch on a is losing history."
              description: "Enforcement and alerts go on. Check the space and speed of the disk under state_dir."
      - { eval_time: 9m, alertname: SandwatchHistoryFailing }
      - eval_time: 10m
        alertname: SandwatchHistoryFailing
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "sandwatch on a is losing history."
              description: "Enforcement and alerts go on. Check the space and speed of the disk under state_dir."
      - { eval_time: 16m, alertname: SandwatchHistoryFailing }

  - name: a dead receiver
    interval: 1m
    input_series:
      - series: sandwatch_delivery_oldest_seconds{job="sandwatch", instance="a", sink="slack"}
        values: "0+60x6 0"
    alert_rule_test:
      - { eval_time: 5m, alertname: SandwatchDeliveryStuck }
      - eval_time: 6m
        alertname: SandwatchDeliveryStuck
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, sink: slack, severity: critical }
            exp_annotations:
              summary: "Alerts from a are not reaching slack."
              description: "They are queued and retried. sandwatch's log has the receiver's answer."
      - { eval_time: 7m, alertname: SandwatchDeliveryStuck }

  - name: a dropped alert, but no retry
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_deliveries_total{job="sandwatch", instance="a", sink="slack", status="dropped"}
        values: "0x9 1x20"
      - series: sandwatch_deliveries_total{job="sandwatch", instance="a", sink="slack", status="error"}
        values: "0+1x30"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchDeliveryDropped }
      - eval_time: 10m
        alertname: SandwatchDeliveryDropped
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, sink: slack, status: dropped, severity: critical }
            exp_annotations:
              summary: "An alert from a will never reach slack."
              description: "Read it there with `sandwatch alerts`."
      - { eval_time: 16m, alertname: SandwatchDeliveryDropped }

  - name: events that a sink has lost
    interval: 1m
    input_series:
      - series: sandwatch_exported_events_total{job="sandwatch", instance="a", sink="otlp", status="dropped"}
        values: "0x9 40x20"
      - series: sandwatch_exported_events_total{job="sandwatch", instance="a", sink="otlp", status="ok"}
        values: "0+100x30"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchEventsDropped }
      - eval_time: 10m
        alertname: SandwatchEventsDropped
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, sink: otlp, status: dropped, severity: warning }
            exp_annotations:
              summary: "Events from a will never reach otlp."
              description: "The node's history still has them. sandwatch's log has the receiver's answer."
      - { eval_time: 16m, alertname: SandwatchEventsDropped }

  - name: a config that stays refused
    interval: 1m
    input_series:
      - series: sandwatch_config_refused{job="sandwatch", instance="a"}
        values: "0 1x5 0"
    alert_rule_test:
      - { eval_time: 5m, alertname: SandwatchConfigRefused }
      - eval_time: 6m
        alertname: SandwatchConfigRefused
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, severity: warning }
            exp_annotations:
              summary: "sandwatch on a refused its new config."
              description: "The last good one is in force. `sandwatch daemon --config FILE --check` gives the line."
      - { eval_time: 7m, alertname: SandwatchConfigRefused }

  - name: a refused policy
    interval: 1m
    input_series:
      - series: sandwatch_start_time_seconds{job="sandwatch", instance="a"}
        values: "-3600x30"
      - series: sandwatch_policy_reloads_total{job="sandwatch", instance="a", status="error"}
        values: "0x9 1x20"
    alert_rule_test:
      - { eval_time: 9m, alertname: SandwatchPolicyRefused }
      - eval_time: 10m
        alertname: SandwatchPolicyRefused
        exp_alerts:
          - exp_labels: { job: sandwatch, instance: a, status: error, severity: warning }
            exp_annotations:
              summary: "sandwatch on a refused a changed policy."
              description: "The old one is in force. `sandwatch policy check FILE` gives the line."
      - { eval_time: 16m, alertname: SandwatchPolicyRefused }
