# The system's Python, if it will do. It is built with more optimisation than pyenv's, and needs a fifth less CPU.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, sys; assert sys.version_info >= (3, 10); print(sys.executable)' 2>/dev/null || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
export GRPC_VERBOSITY ?= ERROR

.PHONY: demo check test collect lint format docs reference stubs simulate week lab fuzz bench tools

demo: tools
	$(BIN)/pulumi-spur demo

# The quick tier. The few tests in these directories that need Kubernetes or Pulumi's CLI are left to `make test`.
check: lint
	$(BIN)/pytest -q -n 2 --dist worksteal --no-tools tests/plan tests/wording tests/formats tests/sdk tests/simulation/pure

test: tools
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder --arrange

# Imports every test. That leaves their bytecode, which each worker of `make test` would otherwise compile for itself.
collect: $(VENV)/.installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --collect-only -qq

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)/.installed
	$(BIN)/mkdocs build --strict

reference: $(VENV)/.installed
	$(BIN)/python scripts/write_reference.py

stubs: $(VENV)/.installed
	$(BIN)/python scripts/regenerate_stubs.py

simulate: tools
	PURE_HISTORIES=$(or $(PURE_HISTORIES),10000) HISTORIES=$(or $(HISTORIES),60) MUTANTS=all PICKS=all \
		$(BIN)/pytest -n 2 --dist loadgroup -rP tests/simulation tests/plan/test_picks.py tests/plan/test_foresight.py

week: tools
	$(BIN)/pytest tests/week

lab: tools
	unshare --net --mount $(BIN)/pytest -v tests/lab $(if $(ONLY),-k '$(ONLY)')

fuzz: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python scripts/fuzz.py -max_total_time=$(or $(SECONDS_TO_FUZZ),120)

bench: tools
	$(BIN)/python -m bench

tools: $(VENV)/.installed
	@$(BIN)/pulumi-spur tools > /dev/null

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
