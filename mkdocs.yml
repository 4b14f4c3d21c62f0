site_name: tdlab
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site opens from disk.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The fonts would come from the network.
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - cyclopts
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # Source is read, not imported, so PyTorch isn't needed.
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Jobs: [evaluate.md, improve.md, fit.md, lifetime-value.md, stream.md, logs.md, tables.md]
  - Methods: [methods.md, mathematics.md, learners.md, features.md, networks.md, stream-method.md]
  - Control: control.md
  - Research: [tasks.md, sweeps.md, reproduce.md, own-rule.md]
  - Reference: [commands.md, api.md, accuracy.md, benchmarks.md, architecture.md]
