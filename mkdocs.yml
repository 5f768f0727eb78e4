site_name: pulumi-spur
theme: readthedocs
nav:
  - index.md
  - Start:
      - start/tutorial.md

  - How-to:
      - how-to/index.md

  - Reference:
      - reference/api.md
      - reference/codes.md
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
