# Each target makes or reuses its own virtual environment.
PYTHON ?= python3
# One BLAS thread each, or the workers spin against one another.
PYTEST := OPENBLAS_NUM_THREADS=1 "$(CURDIR)/.venv-test/bin/python" -m pytest \
	--numprocesses auto --maxprocesses 4 --dist worksteal
COMPILED := pyproject.toml setup.py $(shell find fastcrf -name '*.h' -o -name '*.px[di]' -o -name '*.pyx')

# The widest instruction set of this CPU. Only `test-all` and `bench` wait for the others too.
HOST_ISA = $(shell $(CC) -march=native -dM -E - </dev/null 2>/dev/null | \
	awk '/__AVX512F__/ {wide = 1} /__AVX2__/ {avx2 = 1} \
	END {print wide ? "avx512" : avx2 ? "avx2" : "baseline"}')

# pip compiles nothing ahead, so Python must keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-checked test-gpu test-oldest test-windows test-arm test-musl
.PHONY: lint docs bench clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	.venv-demo/bin/fastcrf demo

test: .venv-test/ready
	$(PYTEST) -m "not slow"

test-all: .venv-test/complete
	$(PYTEST)

test-windows test-arm test-musl: test-%:
	.ci/platforms $*

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	PATH="$$PWD/.venv-lint/bin:$$PATH" cython-lint $(filter %.pxd %.pxi %.pyx, $(COMPILED))
	.venv-lint/bin/python .ci/stubs.py
	.venv-lint/bin/mypy

docs: .venv-docs/ready
	.venv-docs/bin/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

bench: .venv-bench/complete
	.venv-bench/bin/python -m bench $(ARGS)

# The environments share the modules that are built in place, so none may outlive its source.
build/current: $(COMPILED)
	find fastcrf -name '*.so' -delete
	mkdir -p build && touch $@

.venv-%/ready: build/current
	$(PYTHON) -m venv .venv-$*
	FASTCRF_BUILD_ISA=$(HOST_ISA) .venv-$*/bin/pip install --quiet --no-compile \
		--editable ".$(if $(filter demo,$*),,[$*])"
	touch $@

.venv-%/complete: .venv-%/ready
	.venv-$*/bin/pip install --quiet --no-compile --no-deps --editable .
	touch $@

# The PyTorch layer's tests and benchmark, on a CUDA device.
test-gpu: .venv-test/ready
	.venv-test/bin/pip install --quiet --no-compile torch triton pytorch-crf
	.venv-test/bin/python -c "import torch; assert torch.cuda.is_available(), 'no CUDA device'"
	.venv-test/bin/python -m pytest tests/torch
	.venv-test/bin/python -m bench layer

# The quick tests, and all of the layer's and pipelines', with each dependency and extra at the lowest
# version that pyproject.toml allows. Those use what their own dependencies have since deprecated.
FLOORS = $(shell grep -E '^(dependencies|plot|sklearn|torch|spacy|transformers|vectors|dask) =' pyproject.toml | \
	grep -oE '"[^"]+"' | sed 's/>=/==/')
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --no-compile --editable ".[test]" pytorch-crf $(FLOORS)
	$(subst .venv-test,.venv-oldest,$(PYTEST)) -m "not slow" -W ignore::DeprecationWarning
	$(subst .venv-test,.venv-oldest,$(PYTEST)) -m slow -W ignore::DeprecationWarning \
		tests/torch tests/pipelines

# The suite under bounds checks and GCC's sanitizers, on a copy of the source.
test-checked: .venv-test/ready
	rm -rf build/checked && mkdir -p build/checked
	cp -r README.md CHANGELOG.md pyproject.toml setup.py bench docs examples fastcrf tests build/checked
	find build/checked -name '*.so' -delete
	.venv-test/bin/pip install --quiet 'setuptools>=77' 'Cython>=3.1'
	cd build/checked && FASTCRF_CHECKED=1 ../../.venv-test/bin/python setup.py -q build_ext --inplace
	cd build/checked && LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc $(PYTEST) --capture sys -m "not unchecked"

clean:
	rm -rf build .venv-* *.egg-info
	find fastcrf -name '*.so' -delete
