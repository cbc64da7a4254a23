# RELEASE=2.6.0 picks another release for `wheel`, `verify`, `suite`, `matrix` and `bench`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
WHICH := $(if $(RELEASE),--release $(RELEASE))

.PHONY: wheel tool test lint check verify verify-all suite census matrix docs bench lock clean

wheel: $(READY)
	$(BIN)/torchquilt wheel $(WHICH)

tool: $(READY)

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" ci/lint

check: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" ci/check-series

verify: $(READY)
	$(BIN)/torchquilt verify $(WHICH) $(VERIFY_FLAGS)

verify-all: $(READY)
	$(BIN)/torchquilt verify --release all $(VERIFY_FLAGS)

suite: $(READY)
	$(BIN)/torchquilt suite $(WHICH) $(SUITE_FLAGS)

census: $(READY)
	PYTHONPATH=test $(BIN)/python -m census $(CENSUS_FLAGS)

matrix: $(READY)
	PYTHONPATH=test $(BIN)/python -m matrix $(WHICH) $(MATRIX_FLAGS)

docs: $(READY)
	$(BIN)/python ci/update_docs.py

bench: $(READY)
	$(BIN)/python bench/packaging_speed.py
	$(BIN)/python bench/overhead.py $(WHICH)

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
		--custom-compile-command "make lock" --group dev pyproject.toml -o requirements.lock

clean:
	rm -rf .venv dist

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "torchquilt needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
