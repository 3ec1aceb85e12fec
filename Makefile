PYTHON ?= $(shell command -v python3.11 || command -v python3)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: lab test lint bench lessons clean

lab: .venv-lab/installed
	.venv-lab/bin/workbench $(ARGS)

test: .venv/installed
	.venv/bin/python -m pytest -n 2 --dist loadgroup $(ARGS)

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

.venv-lab/installed .venv/installed .venv-bench/installed: constraints.txt
.venv-floors/installed: constraints-floors.txt

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --constraint $(filter constraints%,$^) --editable ".[$(EXTRAS)]"
	touch $@
