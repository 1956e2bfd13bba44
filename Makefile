PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,dask,word

.PHONY: demo test lint docs figures

demo: $(VENV)/.core
	$(VENV)/bin/gapdecomp demo

# With EXTRAS=test,dask,word,embed this installs torch too, and runs the tests that need a model.
test: $(VENV)/.core
	$(VENV)/bin/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	$(VENV)/bin/python -m pytest -n auto --maxprocesses 4

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.dev
	$(VENV)/bin/mkdocs build --strict

figures: $(VENV)/.core
	$(VENV)/bin/python docs/figures.py

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(VENV)/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@
