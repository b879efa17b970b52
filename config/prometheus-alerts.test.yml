# Each alert stays quiet at first, and then fires.
rule_files: [prometheus-alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: up{job="holdpoint", instance="gate:8471"}
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: HoldpointDown, eval_time: 6m, exp_alerts: [] }
      - alertname: HoldpointDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: critical }
            exp_annotations:
              summary: Prometheus cannot reach the gate gate:8471
              description: >-
                While a gate is down, no call goes through it. Read the end of its log, and start it again. Held
                calls survive; sends that were under way become unknown outcomes.

  - interval: 1m
    input_series:
      - series: holdpoint_ledger_up{job="holdpoint", instance="gate:8471"}
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: HoldpointLedgerDown, eval_time: 4m, exp_alerts: [] }
      - alertname: HoldpointLedgerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: critical }
            exp_annotations:
              summary: The gate gate:8471 cannot write its journal
              description: >-
                It sends no effect until it restarts. The log names the file and the cause, most often a full
                disk. Mend that, restart the gate, and resolve any unknown outcomes.

  - interval: 1m
    input_series:
      - series: holdpoint_clock_behind{job="holdpoint", instance="gate:8471"}
        values: 0x4 1x10
    alert_rule_test:
      - { alertname: HoldpointClockBehind, eval_time: 6m, exp_alerts: [] }
      - alertname: HoldpointClockBehind
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: critical }
            exp_annotations:
              summary: The clock of gate:8471 is behind its journal
              description: >-
                No approval, pass or grant counts until the clock has reached the time that the log names. If the
                clock is wrong, set it.

  - interval: 1m
    input_series:
      - series: holdpoint_open_cases{job="holdpoint", instance="gate:8471", state="unknown"}
        values: 0x4 1x10
      - series: holdpoint_open_cases{job="holdpoint", instance="gate:8471", state="escalated"}
        values: 3x14
    alert_rule_test:
      - { alertname: HoldpointOutcomeUnknown, eval_time: 6m, exp_alerts: [] }
      - alertname: HoldpointOutcomeUnknown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: critical, state: unknown }
            exp_annotations:
              summary: A call through gate:8471 may or may not have run
              description: >-
                Its retries are refused until a person says which. Find it with `holdpoint cases`, look in the
                tool's own records, and run `holdpoint resolve ID` with `--ran` or `--not-run`.

  - interval: 1m
    input_series:
      - series: holdpoint_unknown_outcomes_total{job="holdpoint", instance="gate:8471", upstream="payments"}
        values: 0x10 1x10 9x5
    alert_rule_test:
      - { alertname: HoldpointOutcomesLost, eval_time: 15m, exp_alerts: [] }
      - alertname: HoldpointOutcomesLost
        eval_time: 23m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning, upstream: payments }
            exp_annotations:
              summary: Answers from payments keep getting lost
              description: >-
                Its connections break or time out after calls were sent; `holdpoint audit tail` shows the
                causes. Check the tool and whatever stands before it, or raise the upstream's `timeout`.

  - interval: 1m
    input_series:
      - series: holdpoint_readbacks_total{job="holdpoint", instance="gate:8471", upstream="ops", rule="deploy", result="mismatch"}
        values: 0x4 1x30
      - series: holdpoint_readbacks_total{job="holdpoint", instance="gate:8471", upstream="ops", rule="deploy", result="verified"}
        values: 0+1x34
    alert_rule_test:
      - { alertname: HoldpointReadbackMismatch, eval_time: 4m, exp_alerts: [] }
      - alertname: HoldpointReadbackMismatch
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: critical, upstream: ops, rule: deploy, result: mismatch }
            exp_annotations:
              summary: A call to ops did not have its expected effect
              description: >-
                The agent may believe that it did. Find the `mismatch` in `holdpoint audit tail`, and look at
                the system itself. If that is only slow, raise the readback's `tries` or `interval`.

  - interval: 1m
    input_series:
      - series: holdpoint_oldest_hold_seconds{job="holdpoint", instance="gate:8471"}
        values: 0+60x80
    alert_rule_test:
      - { alertname: HoldpointHoldTooOld, eval_time: 60m, exp_alerts: [] }
      - alertname: HoldpointHoldTooOld
        eval_time: 67m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning }
            exp_annotations:
              summary: A call has been held at gate:8471 for over an hour
              description: >-
                `holdpoint cases` shows what it lacks. Approve or reject it, or see why its evidence has not
                come. It expires after 24 hours.

  - interval: 1m
    input_series:
      - series: holdpoint_decisions_total{job="holdpoint", instance="gate:8471", upstream="ops", rule="drops", decision="block", mode="enforce"}
        values: 0+1x20 20+20x20
      - series: holdpoint_decisions_total{job="holdpoint", instance="gate:8471", upstream="ops", rule="trial", decision="block", mode="shadow"}
        values: 0+90x40
    alert_rule_test:
      - { alertname: HoldpointBlocksSurging, eval_time: 20m, exp_alerts: [] }
      - alertname: HoldpointBlocksSurging
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning, upstream: ops, rule: drops }
            exp_annotations:
              summary: Many calls to ops are being blocked
              description: >-
                An agent is in a loop, or a rule is wrong. `holdpoint audit report --since 1h` gives examples.
                An empty `rule` label means that no rule matches the calls.

  - interval: 1m
    input_series:
      - series: holdpoint_notices_owed{job="holdpoint", instance="gate:8471", notifier="chat"}
        values: 2x40
      - series: holdpoint_notices_total{job="holdpoint", instance="gate:8471", notifier="chat", result="delivered"}
        values: 0+5x15 75x25
    alert_rule_test:
      - { alertname: HoldpointNoticesStuck, eval_time: 20m, exp_alerts: [] }
      - alertname: HoldpointNoticesStuck
        eval_time: 32m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning, notifier: chat }
            exp_annotations:
              summary: The notifier chat delivers nothing
              description: >-
                Calls may be waiting while nobody knows. The log has the cause, and `holdpoint notify test`
                tries it. Once it is mended, what is still owed is sent.

  - interval: 1m
    input_series:
      - series: holdpoint_notices_total{job="holdpoint", instance="gate:8471", notifier="chat", result="abandoned"}
        values: 0x4 1x10
    alert_rule_test:
      - { alertname: HoldpointNoticesAbandoned, eval_time: 4m, exp_alerts: [] }
      - alertname: HoldpointNoticesAbandoned
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning, notifier: chat, result: abandoned }
            exp_annotations:
              summary: The gate gave up on notices for chat
              description: >-
                They are not sent again. Go through `holdpoint cases` by hand, and mend the notifier with the
                help of `holdpoint notify test`.

  - interval: 1m
    input_series:
      - series: holdpoint_configuration_current{job="holdpoint", instance="gate:8471"}
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: HoldpointReloadRefused, eval_time: 6m, exp_alerts: [] }
      - alertname: HoldpointReloadRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning }
            exp_annotations:
              summary: The gate gate:8471 refused its changed configuration
              description: >-
                The old rules are still in force, and the gate would not start again. `holdpoint check` names
                the line to mend; the gate then reloads by itself.

  - interval: 1m
    input_series:
      - series: holdpoint_unjournaled_total{job="holdpoint", instance="gate:8471"}
        values: 0x4 7x10
    alert_rule_test:
      - { alertname: HoldpointJournalMissesRecords, eval_time: 4m, exp_alerts: [] }
      - alertname: HoldpointJournalMissesRecords
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning }
            exp_annotations:
              summary: Decisions at gate:8471 are missing from its journal
              description: >-
                The disk is not keeping up, or has failed, so reads and refusals go unrecorded. Check the free
                space and the speed of the disk under `data_dir`.

  - interval: 1m
    input_series:
      - series: holdpoint_commit_latency_seconds_bucket{job="holdpoint", instance="gate:8471", le="0.1"}
        values: 0+100x20 2000+50x20
      - series: holdpoint_commit_latency_seconds_bucket{job="holdpoint", instance="gate:8471", le="0.5"}
        values: 0+100x20 2000+100x20
      - series: holdpoint_commit_latency_seconds_bucket{job="holdpoint", instance="gate:8471", le="+Inf"}
        values: 0+100x20 2000+100x20
    alert_rule_test:
      - { alertname: HoldpointCommitsSlow, eval_time: 20m, exp_alerts: [] }
      - alertname: HoldpointCommitsSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", severity: warning }
            exp_annotations:
              summary: The journal at gate:8471 is slow to sync
              description: >-
                Each effect waits for one or two commits. Move `data_dir` to a local SSD, or move away whatever
                else loads its disk.

  - interval: 1m
    input_series:
      - series: holdpoint_changed_tools{job="holdpoint", instance="gate:8471", upstream="ops"}
        values: 0x4 1x10
    alert_rule_test:
      - { alertname: HoldpointToolChanged, eval_time: 6m, exp_alerts: [] }
      - alertname: HoldpointToolChanged
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: holdpoint, instance: "gate:8471", upstream: ops, severity: warning }
            exp_annotations:
              summary: A tool of ops has changed its definition
              description: >-
                Calls to it wait, and a model may have read the new description. Read the change in the console or
                with `holdpoint tools`, then accept or dismiss it.
