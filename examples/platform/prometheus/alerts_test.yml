# Each series has one value a minute, and the clock starts at 0.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a loan is overdue from minute 10, Kubernetes is away from 30, and the loan is seen to have ended at 90
    interval: 1m
    input_series:
      - series: pulumi_spur_problems{stack="acme/research/prod", pool="training", code="loan-overdue"}
        values: 0x9 1x19 stale _x59 0x10
      - {series: pulumi_spur_fleet_complete, values: 1x29 0x59 1x10}
      - {series: pulumi_spur_fleet_timestamp_seconds, values: 0+60x100}
    alert_rule_test:
      - {eval_time: 19m, alertname: PulumiSpurLoanOverdue}
      - eval_time: 20m
        alertname: PulumiSpurLoanOverdue
        exp_alerts: &overdue
          - exp_labels: {severity: warning, stack: acme/research/prod, pool: training, code: loan-overdue}
            exp_annotations:
              summary: Pool training of stack acme/research/prod has nodes that are overdue.
              description: Run `pulumi-spur fleet --check` to see what keeps them.
      - {eval_time: 89m, alertname: PulumiSpurLoanOverdue, exp_alerts: *overdue}
      - {eval_time: 90m, alertname: PulumiSpurLoanOverdue}
      - {eval_time: 39m, alertname: PulumiSpurFleetNotChecked}
      - eval_time: 40m
        alertname: PulumiSpurFleetNotChecked
        exp_alerts: &not_checked
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: It is not known whether loans are overdue or repairs are held back.
              description: Spur or Kubernetes cannot be read, or the gauges are old. Read the log of pulumi-spur-fleet.
      - {eval_time: 90m, alertname: PulumiSpurFleetNotChecked}

  - name: one repair is held back until its pool is deleted at minute 30, and another only during a reboot
    interval: 1m
    input_series:
      - series: pulumi_spur_problems{stack="acme/research/prod", pool="serving", code="repair-held-back"}
        values: 1x29 stale
      - series: pulumi_spur_problems{stack="acme/research/prod", pool="stores", code="repair-needs-a-person"}
        values: 0x4 1x10 0x20
      - {series: pulumi_spur_fleet_complete, values: 1x40}
    alert_rule_test:
      - eval_time: 15m
        alertname: PulumiSpurRepairHeldBack
        exp_alerts:
          - exp_labels: {severity: warning, stack: acme/research/prod, pool: serving, code: repair-held-back}
            exp_annotations:
              summary: Pool serving of stack acme/research/prod cannot replace an unhealthy node.
              description: Run `pulumi-spur fleet --check` to see what holds the repair back.
      - {eval_time: 30m, alertname: PulumiSpurRepairHeldBack}

  - name: a node is stuck until minute 30 and a control plane is down, beside problems that have their own alerts
    interval: 1m
    input_series:
      - {series: 'pulumi_spur_problems{stack="acme/research/prod", pool="a", code="stuck-leaving"}', values: 1x29 0x10}
      - {series: 'pulumi_spur_problems{code="control-plane-down"}', values: 1x40}
      - {series: 'pulumi_spur_problems{stack="acme/research/prod", pool="a", code="partly-wiped"}', values: 0x40}
      - {series: 'pulumi_spur_problems{stack="acme/research/prod", pool="b", code="loan-overdue"}', values: 1x40}
      - {series: 'pulumi_spur_problems{stack="acme/research/prod", pool="b", code="repair-held-back"}', values: 1x40}
      - {series: pulumi_spur_fleet_complete, values: 1x40}
    alert_rule_test:
      - {eval_time: 14m, alertname: PulumiSpurNeedsAPerson}
      - eval_time: 15m
        alertname: PulumiSpurNeedsAPerson
        exp_alerts:
          - &control_plane
            exp_labels: {severity: warning, code: control-plane-down}
            exp_annotations:
              summary: The problem control-plane-down needs a person.
              description: Run `pulumi-spur fleet --check` to see the nodes, and what to do.
          - exp_labels: {severity: warning, stack: acme/research/prod, pool: a, code: stuck-leaving}
            exp_annotations:
              summary: The problem stuck-leaving needs a person.
              description: Run `pulumi-spur fleet --check` to see the nodes, and what to do.
      - {eval_time: 30m, alertname: PulumiSpurNeedsAPerson, exp_alerts: [*control_plane]}

  - name: one reconcile succeeds, one stops at minute 20, one never has, and one stack has none
    interval: 1m
    input_series:
      - series: pulumi_spur_reconcile_last_success_timestamp_seconds{file="well.prom", stack="acme/well/prod"}
        values: 0+60x90
      - series: pulumi_spur_reconcile_last_success_timestamp_seconds{file="stops.prom", stack="acme/stops/prod"}
        values: 0+60x20 1200x70
      - series: pulumi_spur_reconcile_last_success_timestamp_seconds{file="never.prom"}
        values: 0x90
      - {series: 'pulumi_spur_pool_needs_reconcile{stack="acme/well/prod", pool="a"}', values: 1x90}
      - {series: 'pulumi_spur_pool_needs_reconcile{stack="acme/fixed/prod", pool="b"}', values: 0x90}
      - {series: 'pulumi_spur_pool_needs_reconcile{stack="acme/none/prod", pool="c"}', values: 1x90}
    alert_rule_test:
      - eval_time: 80m
        alertname: PulumiSpurReconcileNotSucceeding
        exp_alerts:
          - &never
            exp_labels: {severity: critical, file: never.prom}
            exp_annotations:
              summary: The reconcile that writes never.prom is not succeeding, so its loans do not end.
              description: Read its log. It fails, needs a person, finds its stack locked, or does not run.
      - eval_time: 81m
        alertname: PulumiSpurReconcileNotSucceeding
        exp_alerts:
          - *never
          - exp_labels: {severity: critical, file: stops.prom, stack: acme/stops/prod}
            exp_annotations:
              summary: The reconcile that writes stops.prom is not succeeding, so its loans do not end.
              description: Read its log. It fails, needs a person, finds its stack locked, or does not run.
      - eval_time: 30m
        alertname: PulumiSpurReconcileMissing
        exp_alerts:
          - exp_labels: {severity: critical, stack: acme/none/prod}
            exp_annotations:
              summary: Stack acme/none/prod needs a reconcile, and none reports.
              description: Start its timer, or see in its log why it cannot start or write its metrics.

  - name: the gauges of fleet grow old, and then are gone
    interval: 1m
    input_series:
      - {series: pulumi_spur_fleet_complete, values: 1x29 stale}
      - {series: pulumi_spur_fleet_timestamp_seconds, values: 0x29 stale}
    alert_rule_test:
      - {eval_time: 24m, alertname: PulumiSpurFleetNotChecked}
      - {eval_time: 25m, alertname: PulumiSpurFleetNotChecked, exp_alerts: *not_checked}
      - {eval_time: 60m, alertname: PulumiSpurFleetNotChecked, exp_alerts: *not_checked}
