site_name: normvit
site_description: MVFormer and ViBid vision transformers for PyTorch
site_dir: build/docs
# So that the built pages also open from disk, without a server.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, runtime]
          options:
            # Inspection would import every compiled kernel, and crash on one that this CPU cannot run.
            allow_inspection: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options:
              # A `Returns:` section is one paragraph, not a list of values.
              returns_multiple_items: false
              returns_named_value: false

nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - prepare-data.md
      - training.md
      - pretrained.md
      - dense.md
      - hard-data.md
      - pictures.md
      - predict.md
      - inference.md
      - export.md
      - deploy.md
      - retrofit.md
      - conversion.md
      - pretraining.md
  - Reference:
      - data.md
      - models.md
      - bundled-weights.md
      - bundled-detector.md
      - recipes.md
      - studies.md
      - runs.md
      - nvt-format.md
      - onnx.md
      - speed.md
      - api.md
      - api-reference.md
  - Project:
      - changelog.md
      - contributing.md
