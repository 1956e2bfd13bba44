site_name: gapdecomp
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/cli_help.py, docs/paper_links.py]
validation: { omitted_files: warn, anchors: warn }
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            extensions: [docs/signatures.py]
            show_root_heading: true
            show_source: false
            heading_level: 3
            filters: ["!^_"]
nav:
  - Start: index.md
  - Guides: [selection.md, explain.md, dispersion.md]
  - Methods: [methods.md, validation.md]
  - Reference:
      - decomposition.md
      - predictions.md
      - remedies.md
      - scores.md
      - inputs.md
      - embedding.md
      - cli.md
      - api.md
      - architecture.md
