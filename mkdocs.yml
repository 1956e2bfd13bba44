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
  - Explain my predictions: [explain.md, gate.md, discover.md, comparing.md, audit.md]
  - Test the selection hypothesis:
      - selection.md
      - tutorial.md
      - constructs.md
      - reading.md
      - settings.md
      - decomposition.md
      - sensitivity.md
      - classes.md
      - groups.md
      - guessed.md
      - places.md
  - Study dispersion: [dispersion.md, mediation.md]
  - Close the gap: [closing.md, repair.md, training.md, study.md, retrieval.md]
  - Reference:
      - inputs.md
      - files.md
      - embedding.md
      - store.md
      - datasets.md
      - cli.md
      - api.md
      - parallel.md
      - limits.md
      - cdgd.md
      - validation.md
      - architecture.md
