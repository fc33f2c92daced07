# Each target sets up the environment that it needs.
PYTHON ?= python3
JOBS ?= auto
# The random graphs of `fuzz` and `fuzz-gpu`.
SEEDS ?= 0:5000
# The lower bound is 2.11.0. CI has a CPU build of this release at hand, which saves it a download of 3 GB.
OLDEST_TORCH ?= 2.13.0
# What the lower bounds bear on most. The conformance suite runs every operator at them too.
OLDEST_TESTS ?= tests/kernels tests/runtime tests/api/cli/test_compile.py tests/api/cli/test_inspect.py
# Compiling all of torch to bytecode would double the time of an install. Python keeps that of what it imports.
INSTALL = install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest shipping libraries interop conformance conformance-newest operators models fuzz fuzz-gpu sanitize lint bench survey report chromium

demo: .venv/demo.installed
	.venv/bin/python examples/rank_sentences.py

test: .venv/test.installed chromium
	.venv/bin/pytest -q -n $(JOBS)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n $(JOBS) --ignore tests/api/cli/test_browser.py $(OLDEST_TESTS)

# Installs in clean environments, and a Ray cluster.
shipping: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n $(JOBS) tests/shipping

# Programs that were written for onnxruntime, under `onnx2triton run`.
libraries: .venv-libraries/installed
	.venv-libraries/bin/pytest -q -n $(JOBS) tests/libraries

# It needs a GPU.
interop: .venv/interop.installed
	.venv/bin/pytest -q tests/interop

# ONNX's own suite, from the release of onnx that the results are recorded for.
conformance: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n $(JOBS) tests/conformance

# The newest release has the tests of the newest opset. docs/operators.md does not count them.
conformance-newest: .venv/test.installed
	.venv/bin/pytest -q -n $(JOBS) tests/conformance --deselect tests/conformance/test_operator_table.py::test_the_page_is_current

operators: .venv-oldest/installed
	cd tests && ../.venv-oldest/bin/python -m support.operator_table

models: .venv/ocr.installed
	.venv/bin/pytest -q -n $(JOBS) tests/published tests/models/test_bags.py --write-table

fuzz: .venv/test.installed
	cd tests && ../.venv/bin/python -m fuzz --seeds $(SEEDS) --jobs $(JOBS)
	.venv/bin/pytest -q -n $(JOBS) tests/codegen/frontend/test_files.py --mutants 20000

# It needs a GPU.
fuzz-gpu: .venv/test.installed
	cd tests && ../.venv/bin/python -m fuzz --device cuda --seeds $(SEEDS) --jobs $(JOBS)
	cd tests && ../.venv/bin/python -m fuzz --device cuda --seeds $(SEEDS) --jobs $(JOBS) --specialized

# It needs a GPU, and compute-sanitizer from NVIDIA's toolkit.
sanitize: .venv/test.installed
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --target-processes application-only \
		--launch-timeout 600 .venv/bin/python -m pytest -q --separate-buffers tests/kernels tests/models/test_exported.py \
		-k "not (gpu_tiles or test_chips or test_assembler or torchscript)" --repeats 1
	compute-sanitizer --tool racecheck --error-exitcode 1 --target-processes application-only \
		--launch-timeout 600 .venv/bin/python -m pytest -q tests/kernels/test_races.py --repeats 1

# mypy cannot follow the mapping from folders to packages, so it checks a copy that is laid out as installed.
lint: .venv/lint.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	rm -rf build/mypy && mkdir -p build/mypy
	cp -r api build/mypy/onnx2triton
	cp -r codegen kernels runtime build/mypy/onnx2triton
	.venv/bin/mypy build/mypy/onnx2triton benchmarks examples

bench: .venv-bench/installed
	OPTIMUM_PATH=.venv-bench/optimum .venv-bench/bin/python -m benchmarks --json benchmarks/results.json

survey: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks.survey

report:
	$(PYTHON) -m benchmarks.report

# The tests open the page that `inspect --html` writes.
chromium:
	@if command -v chromium > /dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get > /dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium > /dev/null; \
	else \
		echo "The tests need chromium on PATH. Install it, on Debian with: sudo apt-get install chromium" >&2; exit 1; \
	fi

# RapidOCR asks for the build of OpenCV that needs a display's libraries.
.venv/ocr.installed: .venv/models.installed
	.venv/bin/pip $(INSTALL) opencv-python-headless pyclipper pyyaml shapely six tqdm
	.venv/bin/pip $(INSTALL) --no-deps rapidocr-onnxruntime==1.4.4
	touch $@

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | .venv/bin/python
	.venv/bin/pip $(INSTALL) --editable ".[$*]"
	touch $@

# onnxruntime-gpu cannot share an environment with onnxruntime. Ultralytics asks for OpenCV as RapidOCR does.
# Optimum needs an older transformers than the other races, so the two get a folder of their own.
.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip $(INSTALL) --editable ".[bench]"
	.venv-bench/bin/pip $(INSTALL) --force-reinstall --no-deps opencv-python-headless
	.venv-bench/bin/pip $(INSTALL) --upgrade --target .venv-bench/optimum "transformers<4.58"
	.venv-bench/bin/pip $(INSTALL) --upgrade --target .venv-bench/optimum --no-deps optimum==2.1.0 optimum-onnx==0.1.0
	touch $@

# Optimum holds transformers back.
.venv-libraries/installed: pyproject.toml
	$(PYTHON) -m venv .venv-libraries
	.venv-libraries/bin/pip $(INSTALL) --editable ".[libraries]"
	.venv-libraries/bin/pip $(INSTALL) --force-reinstall --no-deps opencv-python-headless
	touch $@

# Each lower bound in pyproject.toml becomes a pin.
.venv-oldest/torch.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	grep -oE '[a-z-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/(\[.*\])?>=/==/' > .venv-oldest/bounds.txt
	grep -vE '^(torch|triton)=' .venv-oldest/bounds.txt > .venv-oldest/pins.txt
	PIP_CONSTRAINT=.venv-oldest/pins.txt .venv-oldest/bin/pip $(INSTALL) torch==$(OLDEST_TORCH)
	touch $@

# A CUDA build of torch pins its own Triton, so ours goes in afterwards.
.venv-oldest/installed: .venv-oldest/torch.installed
	PIP_CONSTRAINT=.venv-oldest/pins.txt .venv-oldest/bin/pip $(INSTALL) --editable ".[shipping]"
	.venv-oldest/bin/pip $(INSTALL) --no-deps --constraint .venv-oldest/bounds.txt triton
	touch $@
