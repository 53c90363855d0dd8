PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,tutorials,lint,docs
PYTEST = $(VENV)/bin/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-floors lint docs

demo: $(VENV)/installed
	$(VENV)/bin/bayes-collab demo

test: $(VENV)/installed
	$(PYTEST) -m 'not slow' $(TESTS)

test-slow: $(VENV)/installed
	$(PYTEST) -m slow

test-floors:
	$(MAKE) test VENV=.venv-floors EXTRAS=test PIP_OPTIONS='--constraint .ci/floors.txt' \
		TESTS='tests/data tests/history tests/io tests/storage tests/workflow tests/cli/test_plan.py \
		tests/inference/test_gate.py tests/inference/test_to_arviz.py tests/samplers/test_conformance.py'

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/installed
	$(VENV)/bin/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs

$(VENV)/installed: pyproject.toml .ci/floors.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet $(PIP_OPTIONS) --editable '.[$(EXTRAS)]'
	touch $@
