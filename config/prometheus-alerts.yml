# Prometheus alert rules for Holdpoint. They expect the scrape job to be named `holdpoint`.
# After a change, run: promtool test rules prometheus-alerts.test.yml
groups:
  - name: holdpoint
    rules:
      - alert: HoldpointDown
        expr: up{job="holdpoint"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot reach the gate {{ $labels.instance }}
          description: >-
            While a gate is down, no call goes through it. Read the end of its log, and start it again. Held
            calls survive; sends that were under way become unknown outcomes.

      - alert: HoldpointLedgerDown
        expr: holdpoint_ledger_up == 0
        labels: { severity: critical }
        annotations:
          summary: The gate {{ $labels.instance }} cannot write its journal
          description: >-
            It sends no effect until it restarts. The log names the file and the cause, most often a full disk.
            Mend that, restart the gate, and resolve any unknown outcomes.

      - alert: HoldpointClockBehind
        expr: holdpoint_clock_behind == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The clock of {{ $labels.instance }} is behind its journal
          description: >-
            No approval, pass or grant counts until the clock has reached the time that the log names. If the clock
            is wrong, set it.

      - alert: HoldpointOutcomeUnknown
        expr: holdpoint_open_cases{state="unknown"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A call through {{ $labels.instance }} may or may not have run
          description: >-
            Its retries are refused until a person says which. Find it with `holdpoint cases`, look in the
            tool's own records, and run `holdpoint resolve ID` with `--ran` or `--not-run`.

      - alert: HoldpointOutcomesLost
        expr: increase(holdpoint_unknown_outcomes_total[10m]) > 3
        labels: { severity: warning }
        annotations:
          summary: Answers from {{ $labels.upstream }} keep getting lost
          description: >-
            Its connections break or time out after calls were sent; `holdpoint audit tail` shows the causes.
            Check the tool and whatever stands before it, or raise the upstream's `timeout`.

      - alert: HoldpointReadbackMismatch
        expr: increase(holdpoint_readbacks_total{result="mismatch"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A call to {{ $labels.upstream }} did not have its expected effect
          description: >-
            The agent may believe that it did. Find the `mismatch` in `holdpoint audit tail`, and look at the
            system itself. If that is only slow, raise the readback's `tries` or `interval`.

      - alert: HoldpointHoldTooOld
        expr: holdpoint_oldest_hold_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A call has been held at {{ $labels.instance }} for over an hour
          description: >-
            `holdpoint cases` shows what it lacks. Approve or reject it, or see why its evidence has not come.
            It expires after 24 hours.

      - alert: HoldpointToolChanged
        expr: holdpoint_changed_tools > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A tool of {{ $labels.upstream }} has changed its definition
          description: >-
            Calls to it wait, and a model may have read the new description. Read the change in the console or
            with `holdpoint tools`, then accept or dismiss it.

      - alert: HoldpointBlocksSurging
        expr: |-
          sum without (decision, mode) (
            increase(holdpoint_decisions_total{decision="block", mode="enforce"}[10m])
          ) > 50
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Many calls to {{ $labels.upstream }} are being blocked
          description: >-
            An agent is in a loop, or a rule is wrong. `holdpoint audit report --since 1h` gives examples. An
            empty `rule` label means that no rule matches the calls.

      - alert: HoldpointNoticesStuck
        expr: |-
          holdpoint_notices_owed > 0
          and
          sum without (result) (increase(holdpoint_notices_total{result="delivered"}[10m])) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The notifier {{ $labels.notifier }} delivers nothing
          description: >-
            Calls may be waiting while nobody knows. The log has the cause, and `holdpoint notify test` tries
            it. Once it is mended, what is still owed is sent.

      - alert: HoldpointNoticesAbandoned
        expr: increase(holdpoint_notices_total{result="abandoned"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: The gate gave up on notices for {{ $labels.notifier }}
          description: >-
            They are not sent again. Go through `holdpoint cases` by hand, and mend the notifier with the help
            of `holdpoint notify test`.

      - alert: HoldpointReloadRefused
        expr: holdpoint_configuration_current == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The gate {{ $labels.instance }} refused its changed configuration
          description: >-
            The old rules are still in force, and the gate would not start again. `holdpoint check` names the
            line to mend; the gate then reloads by itself.

      - alert: HoldpointJournalMissesRecords
        expr: increase(holdpoint_unjournaled_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Decisions at {{ $labels.instance }} are missing from its journal
          description: >-
            The disk is not keeping up, or has failed, so reads and refusals go unrecorded. Check the free space
            and the speed of the disk under `data_dir`.

      - alert: HoldpointCommitsSlow
        expr: histogram_quantile(0.99, rate(holdpoint_commit_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The journal at {{ $labels.instance }} is slow to sync
          description: >-
            Each effect waits for one or two commits. Move `data_dir` to a local SSD, or move away whatever else
            loads its disk.
