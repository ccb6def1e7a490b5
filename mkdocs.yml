# The manual's site. `make docs` builds it with Zensical, which reads MkDocs's format.
site_name: livefit
site_dir: build/docs
use_directory_urls: false  # so that the pages open from the disk, with no server

theme:
  font: false  # it would come from the network
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pycon  # the examples in docstrings
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [package]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_", "!^livefit_", "!^on_", "!_step$", "!^configure_optimizers$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - Any model:
          - guides/lightning.md
          - guides/training.md
          - guides/dashboard.md
          - guides/media.md
          - guides/samples.md
          - guides/notify.md
          - guides/other-logs.md
          - guides/steering.md
          - guides/debugging.md
          - guides/comparing.md
          - guides/sweeps.md
          - guides/gpus.md
          - guides/clusters.md
          - guides/batch-jobs.md
          - guides/pipelines.md
          - guides/preloading.md
          - guides/sequences.md
      - Images and arrays:
          - guides/images/segmentation.md
          - guides/images/arrays.md
          - guides/images/command-line.md
          - guides/images/fields.md
      - Seismic data:
          - guides/seismic/surveys.md
          - guides/seismic/facies.md
          - guides/seismic/painting.md
          - guides/seismic/restoring.md
          - guides/seismic/from-dasf.md
  - Reference:
      - reference/index.md
      - reference/api.md
      - reference/commands.md
      - Training:
          - reference/runs.md
          - reference/lightning.md
          - reference/inside.md
          - reference/dashboard.md
          - reference/media.md
          - reference/samples.md
          - reference/other-logs.md
          - reference/sweeps.md
          - reference/gpus.md
          - reference/clusters.md
          - reference/pipelines.md
      - Data and models:
          - reference/arrays.md
          - reference/datasets.md
          - reference/models.md
          - reference/segmentation.md
          - reference/prediction.md
          - reference/painting.md
          - reference/config.md
          - reference/hooks.md
      - The project:
          - reference/formats.md
          - reference/benchmarks.md
          - reference/tested.md
          - architecture.md
