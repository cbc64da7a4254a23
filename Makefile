# RELEASE=2.6.0 picks another release for `wheel`, `verify`, `suite`, `line`, `matrix` and `bench`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
WHICH := $(if $(RELEASE),--release $(RELEASE))

.PHONY: wheel tool test lint lint-ci check verify verify-all suite census chains models loops resumes line matrix ci push gpu docs bench lock clean

wheel: $(READY)
	$(BIN)/torchquilt wheel $(WHICH)

tool: $(READY)

# The tests start the tool a thousand times, and PYTHONDONTWRITEBYTECODE would compile it for each.
test: $(READY)
	$(BIN)/python -m compileall -q scripts
	$(BIN)/pytest --numprocesses=auto --dist=worksteal $(TEST_FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs actionlint and shellcheck.
lint-ci:
	actionlint
	grep -rlIZE '^#!.*(ba)?sh$$' checks ci .ci | xargs --null shellcheck

check: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" checks/check-series

verify: $(READY)
	$(BIN)/torchquilt verify $(WHICH) $(VERIFY_FLAGS)

verify-all: $(READY)
	$(BIN)/torchquilt verify --release all $(VERIFY_FLAGS)

suite: $(READY)
	$(BIN)/torchquilt suite $(WHICH) $(SUITE_FLAGS)

census: $(READY)
	PYTHONPATH=checks $(BIN)/python -m census $(CENSUS_FLAGS)

chains: $(READY)
	PYTHONPATH=checks $(BIN)/python -m chains $(CHAINS_FLAGS)

models: $(READY)
	PYTHONPATH=checks $(BIN)/python -m models $(MODELS_FLAGS)

loops: $(READY)
	PYTHONPATH=checks $(BIN)/python -m loops $(LOOPS_FLAGS)

resumes: $(READY)
	PYTHONPATH=checks $(BIN)/python -m resumes $(RESUMES_FLAGS)

# A tenth of each of the five on a release that has no record of its own.
line: $(READY)
	status=0; for check in census chains models loops resumes; do \
		PYTHONPATH=checks $(BIN)/python -m $$check --release $(RELEASE) --every 10 $(LINE_FLAGS) || status=1; \
	done; exit $$status

matrix: $(READY)
	PYTHONPATH=checks $(BIN)/python -m matrix $(WHICH) $(MATRIX_FLAGS)

# The first three use a core each. The others use every core, and the census must have them alone.
ci: $(READY)
	$(MAKE) --jobs=2 --output-sync check wheel lint
	$(MAKE) test
	$(MAKE) push

push: $(READY)
	$(BIN)/python checks/push.py $(PUSH_FLAGS)

# Upstream's harness would fall back to the CPU without a word, so torch must first see a GPU.
gpu: $(READY)
	wheel=$$($(BIN)/torchquilt build $(WHICH) --cuda $(BUILD_FLAGS)) && \
	$(BIN)/torchquilt run --from "$$wheel" -- python -c \
		'import sys, torch; sys.exit(not torch.cuda.is_available() and "torch sees no GPU")' && \
	$(BIN)/torchquilt verify --from "$$wheel" && \
	$(BIN)/torchquilt suite pytorch-$(RELEASE) --from "$$wheel" --junit dist/suite.xml

docs: $(READY)
	$(BIN)/python checks/update_docs.py

bench: $(READY)
	$(BIN)/python bench/packaging_speed.py
	$(BIN)/python bench/overhead.py $(WHICH)
	$(BIN)/python bench/wrappers.py $(WHICH)
	PYTHONPATH=checks $(BIN)/python bench/parallel.py $(WHICH)
	$(BIN)/python bench/random_draws.py $(WHICH)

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
