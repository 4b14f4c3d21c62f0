PYTHON ?= python3
BENCH_PYTHON ?= python3.12
BIN := "$(CURDIR)"/.venv/bin

.PHONY: demo test test-lowest lint docs bench

demo: .venv/installed
	mkdir -p build/demo
	cd build/demo && $(BIN)/python ../../examples/make_log.py
	cd build/demo && $(BIN)/tdlab improve log.csv --discount 1 --out best.csv --report report.html

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

# Only what users install is held to its lowest version. The test tools are the latest that suit those.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/pip install -q uv
	build/lowest/bin/uv pip compile -q pyproject.toml --python build/lowest/bin/python --no-deps \
		--resolution lowest-direct --extra dask --extra datasets --extra gymnasium -o build/lowest/pins.txt
	build/lowest/bin/uv pip install -q --python build/lowest/bin/python -c build/lowest/pins.txt -e '.[dev]'
	build/lowest/bin/pytest -q

# To check the types of tdlab.nn, first: .venv/bin/pip install torch==2.13.0
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# JAX 0.12 needs Python 3.12 or later, and PyFixedReps needs 3.12 or earlier.
bench:
	$(BENCH_PYTHON) -m venv build/bench
	build/bench/bin/pip install -q -e . -r benchmarks/requirements.txt
	build/bench/bin/python benchmarks/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev .venv/installed-docs: .venv/installed-%: .venv/installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
