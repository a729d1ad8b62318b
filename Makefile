PYTHON ?= python3
BIN := .venv/bin
# Files go out in their order, which starts the longest, those of tests/jobs, first.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# As in Ray's workers: glibc keeps a step's memory rather than hand it back. The peers get the same.
MALLOC := MALLOC_MMAP_THRESHOLD_=1073741824 MALLOC_TRIM_THRESHOLD_=1073741824

NEEDS_DATA = @test -d "$(TAILWISE_DATA)" || { echo "Set TAILWISE_DATA to the folder of data sets: see docs/results.md"; exit 2; }

.PHONY: install demo test test-slow lint bench first-run

install: .venv/installed

# Without compiled bytecode, every start of Ray takes more than twice as long.
.venv/installed: pyproject.toml examples/plugin/pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tailwise needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]' --editable examples/plugin
	@touch $@

demo: install
	@$(BIN)/tailwise demo .demo

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.peers/installed: benchmarks/peers.txt | install
	$(PYTHON) -m venv .peers
	$(BIN)/uv pip install --quiet --python .peers/bin/python --requirement $<
	@touch $@

bench: install .peers/installed
	$(NEEDS_DATA)
	$(MALLOC) $(BIN)/python -m benchmarks.speed "$(TAILWISE_DATA)" .peers/bin/python

first-run: install .peers/installed
	$(NEEDS_DATA)
	$(BIN)/python -m benchmarks.first_run "$(TAILWISE_DATA)" .first-run .peers/bin/python $(RIVALS)
