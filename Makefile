# Written for GNU make 3.81 and BSD tools too, as macOS has them.

VENV := .venv
BIN := $(VENV)/bin
STAMPS := $(VENV)/stamps
LOCK := constraints.txt
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check -c $(LOCK)
# pip does not apply constraints to an isolated build, so the backend is installed beforehand.
INSTALL_PROJECT := $(INSTALL) --no-build-isolation -e

PYTHON ?= python3
TORCH ?= $(if $(wildcard $(STAMPS)/torch-cuda),cuda,cpu)
TORCH_PIN = $(shell grep -o '^torch==[0-9.]*' $(LOCK))
TORCH_CPU_INDEX := https://download.pytorch.org/whl/cpu
LOAD_PORT = $(or $(PORT),8123)
LOAD_URL = http://127.0.0.1:$(LOAD_PORT)
SYSTEM := $(shell uname -s)
# tests/support/pace.py orders the files, and xdist must keep that order.
PYTEST_ON_ALL_CORES := $(BIN)/pytest tests -n auto --dist loadfile --no-loadscope-reorder \
	--ignore-glob 'tests/with_*'

ifeq ($(filter $(TORCH),cpu cuda),)
$(error TORCH must be cpu or cuda, not '$(TORCH)')
endif

.PHONY: help demo loadtest bench faults test test-fast test-torch test-lightgbm bytecode lint lock

help:
	@echo 'make demo   Train on MovieLens ratings and serve them. PORT=8000 picks the port.'
	@echo 'make loadtest  Serve the demo and load-test it. LOAD="--p99 20" gives other flags.'
	@echo 'make bench  Measure speed, on Linux with wrk and faketime. MODEL=FOLDER replaces the demo.'
	@echo 'make faults Run the fault suite at full size, and judge its times.'
	@echo 'make test   Run the tests.'
	@echo 'make test-fast  Run the tests that are not marked slow, for use while you edit.'
	@echo 'make lint   Run ruff, mypy and import-linter.'
	@echo 'make lock   Regenerate $(LOCK). LOCK_FLAGS=--upgrade moves to newer versions.'
	@echo
	@echo 'Each installs what it needs in $(VENV).'
	@echo 'PYTHON=python3.12 picks the interpreter for a new $(VENV); it must be 3.11 to 3.14.'
	@echo 'TORCH=cuda installs the CUDA build of torch, which stays until TORCH=cpu.'

demo: $(STAMPS)/train
	$(BIN)/nextpick demo --home nextpick-demo $(if $(PORT),--port $(PORT))

loadtest: $(STAMPS)/train
	$(BIN)/nextpick demo --home nextpick-demo --no-serve >/dev/null
	@$(BIN)/nextpick serve --home nextpick-demo --port $(LOAD_PORT) & server=$$!; \
	trap 'kill $$server 2>/dev/null; wait' EXIT; \
	until curl -sf --noproxy '*' -o /dev/null $(LOAD_URL)/readyz; do \
		kill -0 $$server 2>/dev/null || exit 1; sleep 1; done; \
	$(BIN)/nextpick loadtest $(LOAD_URL) --home nextpick-demo $(LOAD)

# Every benchmark runs, even if an earlier one misses its target.
bench: $(STAMPS)/bench
	$(if $(MODEL),,$(BIN)/nextpick demo --home nextpick-demo --no-serve >/dev/null)
	@status=0; \
	for name in speed flood slow_store peer; do \
		$(BIN)/python benchmarks/$$name.py $(or $(MODEL),nextpick-demo) || status=1; done; \
	$(BIN)/python benchmarks/growth.py && exit $$status

faults: $(STAMPS)/dev
	FAULTS=full $(BIN)/pytest tests/faults tests/scale/test_cluster.py --capture=no --verbose

# torch, LightGBM and faiss each bring an OpenMP runtime, and two in one process can crash.
test: bytecode
	$(PYTEST_ON_ALL_CORES)
	$(MAKE) -j 2 test-torch test-lightgbm

test-fast: bytecode
	$(PYTEST_ON_ALL_CORES) -m 'not slow'

test-torch test-lightgbm: test-%: $(STAMPS)/dev
	$(BIN)/pytest -q tests/with_$*

# Hundreds of processes import the source, and under PYTHONDONTWRITEBYTECODE each would compile it.
bytecode: $(STAMPS)/dev
	$(BIN)/python -m compileall -q engine training index_builder service

lint: $(STAMPS)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(STAMPS)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--quiet --no-annotate --custom-compile-command 'make lock' -o $(LOCK) $(LOCK_FLAGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null || { \
		echo "nextpick needs Python 3.11 to 3.14, and '$(PYTHON)' is missing or is another version." \
			"Install one and name it: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "'$(PYTHON)' cannot make a virtual environment. Install its venv module" \
			"(Debian and Ubuntu: sudo apt-get install python3-venv)." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(STAMPS): | $(BIN)/pip
	@mkdir -p $@

$(STAMPS)/uv: | $(STAMPS)
	$(INSTALL) uv
	@touch $@

$(STAMPS)/backend: $(LOCK) | $(STAMPS)
	$(INSTALL) hatchling editables
	@touch $@

# On Linux, PyPI's torch is the CUDA build. The CPU build comes from pip's own sources if they
# have it, else from PyTorch's index; once installed it satisfies the project's pin.
$(STAMPS)/torch-cpu: $(LOCK) | $(STAMPS)
ifeq ($(SYSTEM),Linux)
	$(INSTALL) --no-deps '$(TORCH_PIN)+cpu' 2>/dev/null || \
		$(INSTALL) --no-deps '$(TORCH_PIN)+cpu' --index-url $(TORCH_CPU_INDEX)
endif
	@rm -f $(STAMPS)/torch-cuda
	@touch $@

# Unlike ==, === is not satisfied by the +cpu build.
$(STAMPS)/torch-cuda: $(LOCK) | $(STAMPS)
	$(INSTALL) '$(subst ==,===,$(TORCH_PIN))'
	@rm -f $(STAMPS)/torch-cpu
	@touch $@

$(STAMPS)/train: pyproject.toml $(STAMPS)/backend $(STAMPS)/torch-$(TORCH)
	$(INSTALL_PROJECT) '.[train]'
	@touch $@

$(STAMPS)/dev: pyproject.toml $(STAMPS)/backend $(STAMPS)/torch-$(TORCH)
	$(INSTALL_PROJECT) '.[train,database,s3,text,dev]'
	@touch $(STAMPS)/train $@

$(STAMPS)/bench: $(STAMPS)/dev
	$(INSTALL_PROJECT) '.[bench]'
	@touch $@
