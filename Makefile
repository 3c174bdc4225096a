# Every target makes the virtual environment if it is missing, and rebuilds only what changed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CXX_FILES := $(shell find lib -name '*.cpp' -o -name '*.h')
ODS_FILES := $(shell find dialects -name '*.td')
# The CPU's differential tests, which also run on OpenCL.
ON_OPENCL := frontend autodiff memory fusion nn \
  $(addprefix api/test_,vmap.py jacobian.py check_grad.py clip_gradient.py)
PYTEST := $(BIN)/pytest --quiet --numprocesses=auto --durations=10
PYTEST_ON_OPENCL := $(PYTEST) --timeout=900 --target=opencl $(addprefix test/python/,$(ON_OPENCL))

SANITIZED := $(addprefix test/python/,autodiff/checkpointing/test_budgets.py targets/npu/test_npu.py \
  $(addprefix runtime/test_,threads.py tasks.py interrupts.py failures.py profile.py))

# Many tests start Python, and each would otherwise compile loopgrad's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build demo test test-rest test-opencl sweep fuzz sanitize lint format docs bench pretrained clean

build: $(VENV)/.built $(VENV)/.frameworks

$(VENV)/.requirements: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python tools/requirements.py > $@.txt
	$(BIN)/python -m pip install --quiet -r $@.txt
	touch $@

# These are large, and the demo does without them.
$(VENV)/.frameworks: $(VENV)/.requirements
	$(BIN)/python tools/requirements.py frameworks > $@.txt
	$(BIN)/python -m pip install --quiet -r $@.txt
	touch $@

$(VENV)/.built: $(VENV)/.requirements CMakeLists.txt $(CXX_FILES) $(ODS_FILES)
	@echo "Building the C++ parts; the first build takes a minute or two."
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --no-build-isolation \
	  --no-deps --config-settings=build-dir=build/cmake --editable .
	touch $@

demo: $(VENV)/.built
	$(BIN)/loopgrad demo

# docs/testing.md describes the tiers. `test` and `test-rest` together are what CI runs.
test: build
	$(BIN)/lit --succinct --verbose test/lit
	$(PYTEST) --tier=quick

test-rest: build
	$(PYTEST) --tier=rest
	$(PYTEST_ON_OPENCL) --one-in=16 -m "not slow"

test-opencl: build
	$(PYTEST_ON_OPENCL)

sweep: build
	$(PYTEST) --sweep

fuzz: build
	PYTHONPATH=test/python $(BIN)/python -m fuzzing
	PYTHONPATH=test/python $(BIN)/python -m fuzzing.mutations

sanitize: sanitize-address sanitize-thread

# Python has no sanitizer built in, so its library is preloaded. This needs Linux and GCC.
# ThreadSanitizer cannot start threads after a fork, and needs addresses that are not randomized.
# It would also report the threads of OpenBLAS, whose synchronization it cannot see.
sanitize-%: build
	PATH="$(abspath $(BIN)):$$PATH" cmake -G Ninja -B build/$* -DSANITIZER=$* \
	  -DPython_EXECUTABLE=$(abspath $(BIN))/python \
	  -Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir)
	$(BIN)/cmake --build build/$*
	setarch -R env PYTHONPATH=test/sanitizers SANITIZED_BUILD=$(abspath build/$*) \
	  LD_PRELOAD="$$($(CXX) -print-file-name=lib$(if $(filter address,$*),a,t)san.so) libstdc++.so.6" \
	  OPENBLAS_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1 \
	  $(BIN)/pytest --quiet --capture=sys $(if $(filter thread,$*),-k "not fork") $(SANITIZED)

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: build
	$(BIN)/ruff check --fix --quiet . || true
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

docs: build
	$(BIN)/python tools/reference.py

bench: build
	$(BIN)/python tools/requirements.py bench | $(BIN)/python -m pip install --quiet -r /dev/stdin
	$(BIN)/python benchmarks/run.py --write

pretrained: build
	$(BIN)/python benchmarks/pretrain.py train
	$(BIN)/python benchmarks/pretrain_choices.py train

clean:
	rm -rf build $(VENV)
