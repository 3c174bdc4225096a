# Every target makes the virtual environment if it is missing, and rebuilds only what changed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CXX_FILES := $(shell find lib -name '*.cpp' -o -name '*.h')
ODS_FILES := $(shell find dialects -name '*.td')
# The CPU's differential tests that also run on OpenCL. All of them would take an hour on PoCL.
ON_OPENCL := frontend/numpy_library memory test_nn.py \
  $(addprefix autodiff/test_,control_flow.py higher_order.py loop_cases.py) \
  $(addprefix frontend/test_,aliases.py containers.py control_flow.py idioms.py scalars.py)

.PHONY: build demo test test-opencl lint format docs bench pretrained clean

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

test: build
	$(BIN)/lit --succinct --verbose test/lit
	$(BIN)/pytest --quiet --numprocesses=auto

test-opencl: build
	$(BIN)/pytest --quiet --numprocesses=auto --target=opencl $(addprefix test/python/,$(ON_OPENCL))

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
	$(BIN)/python benchmarks/run.py

pretrained: build
	$(BIN)/python benchmarks/pretrain.py train

clean:
	rm -rf build $(VENV)
