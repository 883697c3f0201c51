site_name: betheopt
use_directory_urls: false
exclude_docs: "*.py"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/mathml.py]
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            heading_level: 3
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Models:
      - matrices.md
      - nodes.md
      - recipes.md
      - graphs.md
      - continuous.md
  - Verbs:
      - solving.md
      - modelling.md
      - batches.md
      - exact.md
      - estimates.md
  - Toolboxes:
      - polytope.md
      - covers.md
      - gallery.md
      - files.md
      - cli.md
  - Reference:
      - mathematics.md
      - theorems.md
      - limits.md
      - performance.md
      - figures.md
      - api.md
      - changelog.md
