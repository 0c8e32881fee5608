PYTHON ?= $(shell command -v python3.15 || echo python3)
FAULTS ?= 500
SEED ?= 1
KAFKA ?= 3.9.2
BIN := .venv/bin
RUNTIME_STAMP := .venv/installed-runtime
DEVELOPMENT_STAMP := .venv/installed-development
# Wheels only: a package without one fails at once instead of compiling for minutes.
PIP_INSTALL := -m pip install --disable-pip-version-check --only-binary :all:

.PHONY: demo kernels test test-broker test-lowest campaign rehearse lint constraints

demo: $(RUNTIME_STAMP)
	@$(BIN)/blendcast demo

# Fills numba's cache, so that no test compiles within a timeout.
kernels: $(DEVELOPMENT_STAMP)
	$(BIN)/python deploy/compile_kernels.py

test: kernels
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The Kafka tests against the Apache Kafka release KAFKA.
test-broker: $(DEVELOPMENT_STAMP)
	LOCAL_KAFKA_VERSION=$(KAFKA) $(BIN)/pytest tests/kafka

# The tests with each dependency at its lower bound in pyproject.toml.
test-lowest:
	$(PYTHON) -m venv --clear .venv/lowest
	sed -nE '/^dependencies/,/^]/s/^ +"([^">]+)>=([0-9.]+)",.*/\1==\2/p' pyproject.toml > .venv/lowest/pins.txt
	.venv/lowest/bin/python $(PIP_INSTALL) --constraint .venv/lowest/pins.txt --editable '.[dev]'
	.venv/lowest/bin/pytest $(TESTS)

rehearse: $(DEVELOPMENT_STAMP)
	$(BIN)/pytest tests/deploy/rehearse_image.py

campaign: $(DEVELOPMENT_STAMP)
	$(BIN)/python -m tests.faults.campaign $(FAULTS) $(SEED)

lint: $(DEVELOPMENT_STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

constraints: $(DEVELOPMENT_STAMP)
	$(BIN)/pip freeze --exclude-editable > constraints.txt

# Without --no-compile, pip spends most of the install on bytecode for modules that are never imported.
$(RUNTIME_STAMP): pyproject.toml constraints.txt
	@echo "Installing Blendcast and its dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/python $(PIP_INSTALL) --no-compile --constraint constraints.txt --editable .
	@touch $@

$(DEVELOPMENT_STAMP): $(RUNTIME_STAMP)
	@echo "Installing the development packages into .venv"
	@$(BIN)/python $(PIP_INSTALL) --no-compile --constraint constraints.txt --editable '.[dev]'
	@touch $@
