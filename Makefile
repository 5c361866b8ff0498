PYTHON ?= python3
BIN := .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-bounds test-cluster test-floors lint bench servers constraints page-libraries

demo: .venv/demo
	$(BIN)/fsm-monitor demo $(ARGS)

# Many tests wait for servers, so four processes pay even on two cores.
test: .venv/dev servers
	$(BIN)/fsm-monitor compile
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

# Compiled code checks no index unless it is told to.
test-bounds: .venv/dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/filter tests/engine --ignore tests/engine/test_ordering.py $(ARGS)

test-cluster: .venv/dev servers
	FSM_FULL_TESTS=1 $(BIN)/pytest tests/cluster $(ARGS)

# Compiled code is kept apart, since two versions of numba would keep replacing each other's.
# The published schema is left out, because each version of pydantic words it a little differently.
test-floors: .venv-floors/ready servers
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-floors/cache .venv-floors/bin/pytest --maxfail 1 \
		tests/test_smoke.py tests/config tests/ingest/files --ignore tests/config/test_schema.py $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCHMARKS ?= first_start kernels score_files score_kinds large_models end_to_end latency storm machine_storm history relearning signals timing counters scale scrape soak cluster
bench: .venv/bench servers
	@for name in $(BENCHMARKS); do echo; $(BIN)/python -m benchmarks.$$name || exit; done

servers:
	@sh tests/install-servers.sh

page-libraries:
	sh monitor/service/http/static/vendor/fetch.sh

constraints:
	uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

# pip reads dependency groups from 25.1 on.
.venv/ready:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet pip==25.3
	@touch $@

.venv/demo: .venv/ready pyproject.toml constraints.txt
	$(INSTALL) --editable '.[demo]'
	@touch $@

.venv/dev: .venv/ready pyproject.toml constraints.txt
	$(INSTALL) --editable '.[cluster,demo,plot,sparkplug]' --group dev
	@touch $@

.venv/bench: .venv/dev benchmarks/requirements.txt
	$(INSTALL) --requirement benchmarks/requirements.txt
	@touch $@

# Every dependency at exactly its lowest allowed version, so floors that cannot be installed together fail too.
.venv-floors/ready: pyproject.toml tests/lowest_versions.py
	$(PYTHON) -m venv --clear .venv-floors
	$(PYTHON) tests/lowest_versions.py > .venv-floors/lowest.txt
	.venv-floors/bin/python -m pip install --quiet --no-compile --constraint .venv-floors/lowest.txt \
		--editable '.[cluster,demo,plot,sparkplug]' hypothesis pytest pytest-asyncio pytest-timeout
	@touch $@
