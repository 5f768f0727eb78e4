site_name: pulumi-spur
theme: readthedocs
nav:
  - index.md
  - Start:
      - start/install.md
      - start/tutorial.md
      - start/checklist.md

  - Concepts:
      - concepts/pieces.md
      - concepts/node-life.md
      - concepts/wipes.md
      - concepts/ownership.md
      - concepts/automatic-changes.md
      - concepts/pods.md

  - How-to:
      - how-to/index.md
      - how-to/first-cluster.md
      - how-to/adopt.md
      - how-to/lend-nodes.md
      - how-to/lend-for-a-time.md
      - how-to/lend-by-demand.md
      - how-to/reconcile-service.md
      - how-to/node-not-back.md
      - how-to/report-usage.md
      - how-to/maintenance.md
      - how-to/upgrade-k0s.md
      - how-to/upgrade-from-0.2.md
      - how-to/change-pools.md
      - how-to/share-a-cluster.md
      - how-to/review-in-ci.md
      - how-to/test-a-component.md
      - how-to/default-providers.md

  - Reference:
      - reference/index.md
      - reference/api.md
      - reference/inputs.md
      - reference/options.md
      - reference/safety.md
      - reference/volumes.md
      - reference/loans.md
      - reference/autoscale.md
      - reference/repair.md
      - reference/racks.md
      - reference/batch.md
      - reference/evictions.md
      - reference/placement.md
      - reference/reconcile.md
      - reference/review.md
      - reference/fleet.md
      - reference/accounts.md
      - reference/metrics.md
      - reference/policy.md
      - reference/real-site.md
      - reference/spur.md
      - reference/kubeconfig.md
      - reference/limits.md
      - reference/performance.md
      - reference/generate.md
      - reference/sandbox.md
      - reference/verification.md
      - reference/internals.md
      - reference/formats.md
      - reference/glossary.md

  - Contributing:
      - contributing/index.md
      - contributing/architecture.md
      - contributing/testing.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
