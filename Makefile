PYTHON ?= $(shell command -v python3.11 || command -v python3)
export ORT_DISABLE_TELEMETRY := 1

# The slowest tests that depend little on versions are left out, to keep CI short.
FLOOR_TESTS = tests/engine tests/renderers tests/workbench tests/test_floors.py tests/test_manual.py \
	tests/browser/test_jobs.py --ignore tests/engine/files/test_commit.py --ignore tests/engine/test_pickling.py

.PHONY: lab test test-floors lint bench lessons clean

lab: .venv-lab/installed
	.venv-lab/bin/workbench $(ARGS)

test: .venv/installed
	.venv/bin/python -m pytest -n 2 --dist loadgroup $(ARGS)

test-floors: .venv-floors/installed
	.venv-floors/bin/python -m pytest -n 2 --dist loadgroup $(FLOOR_TESTS) $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# Runs the lessons, and stores their pictures in them.
lessons: .venv/installed
	.venv/bin/python -m tests.lessons $(ARGS)

clean:
	rm -rf .venv .venv-lab .venv-bench .venv-floors build *.egg-info

.venv-lab/installed: EXTRAS = lessons,onnxruntime
.venv/installed: EXTRAS = dev
.venv-bench/installed: EXTRAS = bench
.venv-floors/installed: EXTRAS = test
.venv-floors/installed: PIP_OPTIONS = --no-compile

.venv-lab/installed .venv/installed .venv-bench/installed: constraints.txt
.venv-floors/installed: constraints-floors.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(PIP_OPTIONS) --constraint $(filter constraints%,$^) --editable ".[$(EXTRAS)]"
	touch $@
