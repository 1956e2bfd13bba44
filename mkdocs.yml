site_name: gapdecomp
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/cli_help.py]
markdown_extensions: [tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_source: false
            heading_level: 3
            filters: ["!^_"]
nav:
  - Tutorial: index.md
  - explain.md
  - Reading a decomposition: reading.md
  - Analyses:
      - decomposition.md
      - classes.md
      - groups.md
      - sensitivity.md
      - comparing.md
      - discover.md
      - mediation.md
      - dispersion.md
      - repair.md
      - training.md
      - audit.md
      - retrieval.md
  - Data: [files.md, inputs.md, embedding.md, store.md, datasets.md]
  - Reference: [cli.md, api.md, cdgd.md, parallel.md, limits.md, upgrading.md]
  - Validation and speed: validation.md
  - Architecture: architecture.md
