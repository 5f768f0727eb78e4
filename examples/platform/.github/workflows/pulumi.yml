name: pulumi

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 */6 * * *" # keeps the snapshot fresh
    - cron: "2-59/15 * * * *" # applies what has fallen due

# Keep both secrets in the environment `site`, and limit it and the self-hosted runners to the branch main.
# A pull request can edit this file, and so could read any secret of the repository itself.
env:
  PULUMI_STACK: prod

jobs:
  # It runs the pull request's code, so it gets no secret, no route to the site and no right to write.
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v7
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v4
        with: {path: site-copy, key: site-copy, restore-keys: site-copy-, fail-on-cache-miss: true}
      - name: Review
        env:
          SPUR_SNAPSHOT: site-copy/snapshot.json
        run: |
          python review_stack.py preview < site-copy/stack.json |
            pulumi-spur review --svg fleet.svg --fail-on rebuild > review.md
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: review
          path: |
            review.md
            fleet.svg

  # It may write, so it runs none of that code. GitHub gives a fork's pull request no right to comment.
  comment:
    needs: review
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions: {pull-requests: write}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: review}
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file review.md --edit-last --create-if-none

  # The rest runs inside the site.
  plan:
    if: github.event_name == 'push'
    runs-on: self-hosted
    environment: site
    permissions: {contents: read}
    env:
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v7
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
    environment: site
    permissions: {contents: read}
    env:
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v7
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
    environment: site
    permissions: {contents: read}
    env:
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v7
      - run: pip install -r requirements.txt
      - name: Reconcile
        run: exec pulumi-spur reconcile # so that a cancelled job's signal reaches it, and not only the shell

  snapshot:
    needs: apply
    if: ${{ !cancelled() && (github.event_name == 'push' || github.event.schedule == '17 */6 * * *') }}
    runs-on: self-hosted
    environment: site
    permissions: {contents: read}
    env:
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      SPUR_CONTROLLER_ADDR: ${{ vars.SPUR_CONTROLLER_ADDR }}
      SPUR_AUTH_TOKEN: ${{ secrets.SPUR_AUTH_TOKEN }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - uses: pulumi/actions@v7
      - run: pip install -r requirements.txt
      - name: Snapshot
        run: |
          mkdir -p site-copy
          pulumi-spur snapshot -o site-copy/snapshot.json # add --kubeconfig FILE if the controller serves none
          python review_stack.py export > site-copy/stack.json
      - uses: actions/cache/save@v4
        with: {path: site-copy, key: "site-copy-${{ github.run_id }}"}
