site_name: pulumi-spur
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - real-site.md
  - how-to.md
  - safety.md
  - loans.md
  - racks.md
  - batch.md
  - reconcile.md
  - fleet.md
  - evictions.md
  - placement.md
  - review.md
  - inputs.md
  - reference.md
  - architecture.md
  - limits.md
  - performance.md
  - testing.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [sdk, providers]
          options:
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            preload_modules: [pulumi_spur_provider]
            separate_signature: false
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
