name: pulumi

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 */6 * * *" # keeps the snapshot fresh
    - cron: "2-59/15 * * * *" # applies what has fallen due

env:
  PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
  PULUMI_STACK: prod

jobs:
  # Needs no route to the controller, and none of its credentials.
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions: {contents: read, pull-requests: write}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v6
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with: {path: snapshot.json, key: snapshot, restore-keys: snapshot-, fail-on-cache-miss: true}
      - name: Review
        env:
          SPUR_SNAPSHOT: snapshot.json
        run: pulumi preview --json | pulumi-spur review --svg fleet.svg --fail-on rebuild > review.md
      - name: Comment
        if: ${{ !cancelled() && hashFiles('review.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file review.md --edit-last --create-if-none
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: fleet, path: fleet.svg}

  # The rest runs inside the site.
  plan:
    if: github.event_name == 'push'
    runs-on: self-hosted
    permissions: {contents: read}
    env:
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v6
      - run: pip install -r requirements.txt
      - name: Plan
        run: pulumi preview --json --save-plan plan.json | pulumi-spur review >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with: {name: plan, path: plan.json}

  # A job of its own, so that `reconcile` is not queued behind one that waits for a person.
  approve:
    needs: plan
    runs-on: self-hosted
    environment: production # require an approval here: the fleet may have changed since the pull request
    permissions: {}
    steps:
      - run: "true"

  apply:
    needs: approve
    runs-on: self-hosted
    concurrency: apply
    permissions: {contents: read}
    env:
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v6
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v5
        with: {name: plan}
      - name: Apply
        run: pulumi up --yes --plan plan.json

  # It fails with 3, and changes nothing, while main has an edit that the job above has not applied.
  reconcile:
    if: github.event.schedule == '2-59/15 * * * *'
    runs-on: self-hosted
    concurrency: apply
    permissions: {contents: read}
    env:
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v6
      - run: pip install -r requirements.txt
      - name: Reconcile
        run: exec pulumi-spur reconcile # so that a cancelled job's signal reaches it, and not only the shell

  snapshot:
    needs: apply
    if: ${{ !cancelled() && (github.event_name == 'push' || github.event.schedule == '17 */6 * * *') }}
    runs-on: self-hosted
    permissions: {contents: read}
    env:
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      - name: Snapshot
        run: pulumi-spur snapshot -o snapshot.json # add --kubeconfig FILE if the controller serves none
      - uses: actions/cache/save@v4
        with: {path: snapshot.json, key: "snapshot-${{ github.run_id }}"}
