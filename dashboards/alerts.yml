# Prometheus alert rules for sandwatch. docs/reference/metrics.md explains each.
#
# A passing event is read from the node's totals, which outlive its sandbox. increase() can't see what
# happened between the monitor's start and its first scrape, so for five minutes any count will do.
groups:
  - name: sandwatch
    rules:
      - alert: SandwatchDown
        expr: |-
          up{job=~".*sandwatch.*"} == 0
          or up == 0 and on (job, instance) max_over_time(sandwatch_build_info[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "sandwatch on {{ $labels.instance }} is down."
          description: "Nothing is recorded there, and lookups of names fail in policed sandboxes. Egress rules still hold. Read its log, and start it."

      - alert: SandwatchAbsent
        expr: absent(sandwatch_build_info)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No sandwatch is being scraped."
          description: "Check that it runs, and that Prometheus has it as a target."

      - alert: SandwatchRestarting
        expr: changes(sandwatch_start_time_seconds[15m]) > 2
        labels:
          severity: warning
        annotations:
          summary: "sandwatch on {{ $labels.instance }} keeps restarting."
          description: "Read its log, and check its memory limit."

      - alert: SandwatchBlind
        expr: sandwatch_heartbeat_age_seconds > 30
        labels:
          severity: critical
          cause: stalled
        annotations:
          summary: "sandwatch on {{ $labels.instance }} has stopped reading events."
          description: "Egress rules still hold. Read its log, and restart it."

      - alert: SandwatchBlind
        expr: |-
          sum without (mode, state, rule, severity) (
            sandwatch_sandboxes{state="unprotected"} > 0
            or increase(sandwatch_alerts_total{rule="unprotected_sandbox"}[5m]) > 0
            or sandwatch_alerts_total{rule="unprotected_sandbox"} > 0
              and on (job, instance) time() - sandwatch_start_time_seconds < 300
          )
        labels:
          severity: critical
          cause: unprotected
        annotations:
          summary: "A sandbox on {{ $labels.instance }} is, or was, not fully watched and policed."
          description: "`sandwatch alerts --rule unprotected_sandbox` there says which, and why."

      - alert: SandwatchBlind
        expr: |-
          sum without (kind, rule, severity) (
            increase(sandwatch_events_total{kind="loss"}[5m]) > 0
            or sandwatch_events_total{kind="loss"} > 0
              and on (job, instance) time() - sandwatch_start_time_seconds < 300
            or increase(sandwatch_alerts_total{rule="event_loss", severity!="info"}[5m]) > 0
            or sandwatch_alerts_total{rule="event_loss", severity!="info"} > 0
              and on (job, instance) time() - sandwatch_start_time_seconds < 300
          )
        labels:
          severity: warning
          cause: event_loss
        annotations:
          summary: "The record on {{ $labels.instance }} has a hole."
          description: "`sandwatch alerts --rule event_loss` there says whose, and when."

      - alert: SandwatchBlind
        expr: |-
          sum without (rule, severity) (
            increase(sandwatch_alerts_total{rule="no_call_source", severity!="info"}[5m]) > 0
            or sandwatch_alerts_total{rule="no_call_source", severity!="info"} > 0
              and on (job, instance) time() - sandwatch_start_time_seconds < 300
          )
        labels:
          severity: warning
          cause: no_call_source
        annotations:
          summary: "A sandbox's tool calls can't be read on {{ $labels.instance }}."
          description: "`sandwatch alerts --rule no_call_source` there says whose. Check its tool_logs."

      - alert: SandwatchFinding
        expr: |-
          increase(sandwatch_alerts_total{severity!="info", rule!~"config_refused|event_loss|no_call_source|unprotected_sandbox"}[5m]) > 0
          or sandwatch_alerts_total{severity!="info", rule!~"config_refused|event_loss|no_call_source|unprotected_sandbox"} > 0
            and on (job, instance) time() - sandwatch_start_time_seconds < 300
        annotations:
          summary: "A sandbox on {{ $labels.instance }} raised {{ $labels.rule }}."
          description: "`sandwatch alerts --rule {{ $labels.rule }}` there names the sandbox and the call."

      - alert: SandwatchActionFailed
        expr: |-
          increase(sandwatch_actions_total{status="error"}[5m]) > 0
          or sandwatch_actions_total{status="error"} > 0
            and on (job, instance) time() - sandwatch_start_time_seconds < 300
        labels:
          severity: critical
        annotations:
          summary: "sandwatch on {{ $labels.instance }} failed to {{ $labels.action }} a sandbox."
          description: "`sandwatch sandbox list` there shows how each stands."

      - alert: SandwatchSandboxHeld
        expr: sandwatch_sandbox_state{state=~"isolated|frozen"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.sandbox }} on {{ $labels.instance }} is still {{ $labels.state }}."
          description: "Resume it or kill it with `sandwatch sandbox`."

      - alert: SandwatchLagging
        expr: sandwatch_lag_seconds > 5 or sandwatch_ring_fill_ratio > 0.5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "sandwatch on {{ $labels.instance }} is falling behind."
          description: "Events may soon be lost. Give it more CPU, or find the busiest sandbox on the dashboard."

      - alert: SandwatchMapNearlyFull
        expr: sandwatch_map_entries / sandwatch_map_max_entries > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The kernel map {{ $labels.map }} on {{ $labels.instance }} is nearly full."
          description: "Look for a runaway sandbox, or run fewer on that node."

      - alert: SandwatchSensorSkipped
        expr: increase(sandwatch_sensor_skips_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The kernel skipped a sensor of sandwatch on {{ $labels.instance }}."
          description: "An event of a sandbox may be missing. Enforcement is not affected."

      - alert: SandwatchHistoryFailing
        expr: |-
          sandwatch_store_failing > 0
          or increase(sandwatch_store_dropped_total[5m]) > 0
          or sandwatch_store_dropped_total > 0
            and on (job, instance) time() - sandwatch_start_time_seconds < 300
        labels:
          severity: warning
        annotations:
          summary: "sandwatch on {{ $labels.instance }} is losing history."
          description: "Enforcement and alerts go on. Check the space and speed of the disk under state_dir."

      - alert: SandwatchDeliveryStuck
        expr: sandwatch_delivery_oldest_seconds > 300
        labels:
          severity: critical
        annotations:
          summary: "Alerts from {{ $labels.instance }} are not reaching {{ $labels.sink }}."
          description: "They are queued and retried. sandwatch's log has the receiver's answer."

      - alert: SandwatchDeliveryDropped
        expr: |-
          increase(sandwatch_deliveries_total{status="dropped"}[5m]) > 0
          or sandwatch_deliveries_total{status="dropped"} > 0
            and on (job, instance) time() - sandwatch_start_time_seconds < 300
        labels:
          severity: critical
        annotations:
          summary: "An alert from {{ $labels.instance }} will never reach {{ $labels.sink }}."
          description: "Read it there with `sandwatch alerts`."

      - alert: SandwatchEventsDropped
        expr: increase(sandwatch_exported_events_total{status="dropped"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Events from {{ $labels.instance }} will never reach {{ $labels.sink }}."
          description: "The node's history still has them. sandwatch's log has the receiver's answer."

      - alert: SandwatchConfigRefused
        expr: sandwatch_config_refused > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "sandwatch on {{ $labels.instance }} refused its new config."
          description: "The last good one is in force. `sandwatch daemon --config FILE --check` gives the line."

      - alert: SandwatchPolicyRefused
        expr: |-
          increase(sandwatch_policy_reloads_total{status="error"}[5m]) > 0
          or sandwatch_policy_reloads_total{status="error"} > 0
            and on (job, instance) time() - sandwatch_start_time_seconds < 300
        labels:
          severity: warning
        annotations:
          summary: "sandwatch on {{ $labels.instance }} refused a changed policy."
          description: "The old one is in force. `sandwatch policy check FILE` gives the line."
