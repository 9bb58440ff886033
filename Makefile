# Each goal sets up what it needs, so any of them can be the first command in a fresh clone. See docs/internals/development.md.

PYTHON ?= python3
JOBS ?= $(shell nproc)
FUZZ_CXX ?= clang++-19
export PYTHON OFFLINE

BIN := .venv/bin
TOOLS := PATH="$(CURDIR)/$(BIN):$$PATH"
NINJA := cmake --build build --parallel $(JOBS)
PYTEST := $(BIN)/python -m pytest --numprocesses $(JOBS) --dist worksteal
CTEST := ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
CXX_FILES = $(shell find src tests examples bench fuzz -regex '.*\.\(cpp\|h\|cu\|cuh\)')

.PHONY: build test test-gpu test-emulated test-onnx test-opinfo test-package test-threads test-serve fuzz demo bench estimates lint format pins clean setup-system FORCE
.NOTPARALLEL:

build: build/build.ninja setup-cutlass
	@$(NINJA) --target src/braze/cli/all src/braze/python/all

test: setup-test build/build.ninja setup-cutlass
	@$(NINJA)
	@scripts/setup_system.sh test
	$(CTEST)
	$(PYTEST) $(ARGS)

# Every kernel, on this machine's GPU. Nothing is skipped, and no model is downloaded. Only the files with the marker
# are collected, since every worker imports them all.
test-gpu: setup-test build
	@$(NINJA) --target runtime_tests tuner_tests
	BRAZE_REQUIRE_GPU=1 $(CTEST) --tests-regex '/[Gg]pu'
	BRAZE_REQUIRE_GPU=1 $(PYTEST) -m 'gpu and kernels' $$(grep -l mark.kernels tests/python/test_*.py) $(ARGS)

# The tests that time kernels are left out.
test-emulated: setup-test build
	@FUZZ_CXX=$(FUZZ_CXX) scripts/setup_system.sh fuzz
	@$(NINJA) --target emulator runtime_tests tuner_tests
	FUZZ_CXX=$(FUZZ_CXX) BRAZE_REQUIRE_GPU=1 tests/emulator/run $(CTEST) --tests-regex '/[Gg]pu' --exclude-regex Measuring $(ARGS)

# The runtime's C++ tests under ThreadSanitizer, which may not start unless setarch turns address randomization off.
test-threads: setup-build
	cmake -S . -B build-threads -G Ninja -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DBRAZE_PYTHON=OFF -DBRAZE_CUDA=OFF \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='-g1 -fsanitize=thread'
	cmake --build build-threads --parallel $(JOBS) --target engine_tests runtime_tests
	for layer in engine runtime; do BRAZE_NUM_THREADS=4 TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1 \
	  $$(setarch -R true 2>/dev/null && echo setarch -R) build-threads/tests/cpp/$${layer}_tests || exit; done

test-onnx: setup-test build
	$(PYTEST) -m slow tests/python/test_onnx_*.py $(ARGS)

# Every OpInfo sample takes hours of one core. BRAZE_TEST_SAMPLES=6 takes that many of each case.
test-opinfo: setup-test build
	$(PYTEST) -m slow tests/python/test_torch_*.py $(ARGS)

test-serve: setup-serve build
	$(BIN)/python -m pytest -m slow tests/python/test_serve*.py $(ARGS)

# Builds the last commit four ways outside the checkout, so it is too slow for CI.
test-package: setup-test setup-lint
	CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python -m pytest tests/package $(ARGS)

demo: setup-demo build
	$(BIN)/python examples/embed.py $(ARGS)
	$(BIN)/braze-chat HuggingFaceTB/SmolLM2-135M-Instruct --quantize int8 --prompt 'What is gravity?'

bench: setup-bench build
	$(BIN)/python bench/bert.py $(ARGS)
	$(BIN)/python bench/latency.py --json build/latency.json
	$(BIN)/python bench/int4.py --json build/int4.json --plot build/int4.svg
	$(BIN)/python bench/llama.py --json build/llama.json

bench-attention: setup-bench build
	@$(NINJA) --target attention_kernels
	$(BIN)/python bench/attention.py $(ARGS)

# The matmuls' cost model beside stored timings. ARGS='measure FILE' takes new ones on a GPU, and ARGS=fit fits it.
estimates: build/build.ninja
	@$(NINJA) --target braze-estimates
	build/bin/braze-estimates $(ARGS)

# One script of bench/: make bench-norms
bench-%: setup-bench build
	$(BIN)/python bench/$*.py $(ARGS)

# Ten minutes on each parser. For less: make fuzz ARGS='onnx --seconds 60'
fuzz: setup-test build
	@FUZZ_CXX=$(FUZZ_CXX) scripts/setup_system.sh fuzz
	cmake -S . -B build-fuzz -G Ninja --toolchain fuzz/toolchain.cmake -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) \
	  -DBRAZE_FUZZ=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	cmake --build build-fuzz --parallel $(JOBS) --target fuzz/all
	$(BIN)/python fuzz/seeds.py build-fuzz/corpus
	$(BIN)/python fuzz/run.py --build build-fuzz --compiler $(FUZZ_CXX) $(ARGS)

lint: setup-lint build/build.ninja
	$(BIN)/python scripts/check_layers.py
	$(BIN)/python -m ruff check
	$(BIN)/python -m ruff format --check
	$(BIN)/python -m mypy
	@echo clang-format --dry-run; $(TOOLS) clang-format --dry-run --Werror $(CXX_FILES)
	@$(NINJA) --target braze_onnx_proto
	$(TOOLS) $(BIN)/python scripts/tidy.py --jobs $(JOBS)

format: setup-lint
	$(BIN)/python -m ruff check --select I --fix
	$(BIN)/python -m ruff format
	@echo clang-format -i; $(TOOLS) clang-format -i $(CXX_FILES)

# Keeps the versions that are there. To move one: make pins ARGS='--upgrade-package onnx'
pins: setup-build
	echo uv | UV_SYSTEM_CERTS=1 $(BIN)/uv pip compile - requirements/serve.txt requirements/lint.txt \
	  --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command 'make pins' \
	  --output-file requirements/pins.txt $(ARGS)

clean:
	rm -rf build

# Once it exists, Ninja reconfigures by itself whenever it must.
build/build.ninja: $(if $(CMAKE_FLAGS),FORCE) | setup-build
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" $(CMAKE_FLAGS)

setup-system:
	@scripts/setup_system.sh

setup-%: setup-system
	@$(PYTHON) scripts/setup_python.py $*
