PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow lint

demo: $(VENV)/installed
	$(VENV)/bin/bayes-collab demo

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n 2 --dist worksteal -m 'not slow'

test-slow: $(VENV)/installed
	$(VENV)/bin/python -m pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[test,lint]'
	touch $@
