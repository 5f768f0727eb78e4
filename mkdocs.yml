site_name: pulumi-spur
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - real-site.md
  - spur.md
  - kubeconfig.md
  - how-to.md
  - safety.md
  - volumes.md
  - loans.md
  - autoscale.md
  - repair.md
  - racks.md
  - batch.md
  - reconcile.md
  - fleet.md
  - accounts.md
  - metrics.md
  - evictions.md
  - placement.md
  - review.md
  - policy.md
  - inputs.md
  - options.md
  - reference.md
  - architecture.md
  - limits.md
  - performance.md
  - testing.md
  - contributing.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
