# For one site, whose timers run every 5 minutes. Test it with `promtool test rules alerts_test.yml`.
groups:
  - name: pulumi-spur
    interval: 1m
    rules:
      # A problem keeps its last value until a complete check says otherwise, so that an outage resolves no alert.
      - record: pool:pulumi_spur_problems:last_known
        expr: |
          pulumi_spur_problems
          or (pool:pulumi_spur_problems:last_known unless on () pulumi_spur_fleet_complete == 1)

      - alert: PulumiSpurLoanOverdue
        expr: pool:pulumi_spur_problems:last_known{code="loan-overdue"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} of stack {{ $labels.stack }} has nodes that are overdue.
          description: Run `pulumi-spur fleet --check` to see what keeps them.

      - alert: PulumiSpurRepairHeldBack
        expr: pool:pulumi_spur_problems:last_known{code=~"repair-held-back|repair-needs-a-person"} > 0
        for: 15m # a reboot is shorter
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} of stack {{ $labels.stack }} cannot replace an unhealthy node.
          description: Run `pulumi-spur fleet --check` to see what holds the repair back.

      # Every other code, also one that a later release adds. PulumiSpurFleetNotChecked covers not-checked.
      - alert: PulumiSpurNeedsAPerson
        expr: |
          pool:pulumi_spur_problems:last_known{code!~"loan-overdue|repair-held-back|repair-needs-a-person|not-checked"} > 0
        for: 15m # a reboot is shorter
        labels: {severity: warning}
        annotations:
          summary: The problem {{ $labels.code }} needs a person.
          description: Run `pulumi-spur fleet --check` to see the nodes, and what to do.

      # The last success is 0 if there has been none, so this covers a reconcile that has never succeeded.
      - alert: PulumiSpurReconcileNotSucceeding
        expr: time() - pulumi_spur_reconcile_last_success_timestamp_seconds > 30 * 60
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The reconcile that writes {{ $labels.file }} is not succeeding, so its loans do not end.
          description: Read its log. It fails, needs a person, finds its stack locked, or does not run.

      # Leave out a stack whose reconcile runs where no node-exporter is, as in CI, with {stack!="..."}.
      - alert: PulumiSpurReconcileMissing
        expr: |
          max by (stack) (pulumi_spur_pool_needs_reconcile) == 1
          unless on (stack) pulumi_spur_reconcile_last_success_timestamp_seconds
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Stack {{ $labels.stack }} needs a reconcile, and none reports.
          description: Start its timer, or see in its log why it cannot start or write its metrics.

      - alert: PulumiSpurFleetNotChecked
        expr: absent(pulumi_spur_fleet_complete == 1 and time() - pulumi_spur_fleet_timestamp_seconds < 15 * 60)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: It is not known whether loans are overdue or repairs are held back.
          description: Spur or Kubernetes cannot be read, or the gauges are old. Read the log of pulumi-spur-fleet.
