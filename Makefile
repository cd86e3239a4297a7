PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH_VERSION := 2.13.0

# Most installed modules are never imported, so let Python compile the others as it meets them.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint requirements.lock
EDITABLE := $(INSTALL) --no-build-isolation --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-rates test-designs lint docs lock

run: $(VENV)/.base
	$(BIN)/python examples/make_table.py $(VENV)/patients.csv
	$(BIN)/fsframe select $(VENV)/patients.csv --target relapse --verbose

# Each worker has a core, so the libraries' own threads would only wait for each other.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=worksteal

test: $(VENV)/.test
	$(PYTEST) -m 'not simulation'

test-rates: $(VENV)/.test
	$(PYTEST) -m simulation

test-designs: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet tests/plugins/test_nuisance.py -m simulation

check-%: $(VENV)/.test
	.ci/$@

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.test
	$(BIN)/zensical build --clean --strict

# One file of constraints for every platform and Python version.
lock:
	echo torch==$(TORCH_VERSION) | $(BIN)/uv pip compile --quiet --upgrade --universal \
		--python-version 3.11 --all-extras --constraints - --no-header --no-annotate pyproject.toml \
		--output-file requirements.lock

$(VENV)/.base: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) hatchling editables
	$(EDITABLE) .
	touch $@

$(VENV)/.test: $(VENV)/.base
	$(INSTALL) torch==$(TORCH_VERSION)
	$(EDITABLE) '.[all,test,test-models,lint,docs]'
	$(EDITABLE) plugins/fsframe-example --no-deps
	touch $@
