# The short way in: each target installs what it lacks. CMakePresets.json has the builds themselves.
JOBS ?= $(shell nproc)
VENV ?= .venv
CMAKE_FLAGS ?=
PACKAGED_NVRTC = $$(realpath $(VENV)/lib/python3*/site-packages/nvidia/cu13/lib/libnvrtc.so.13)

.PHONY: all demo test lint venv configure clean

all: configure
	cmake --build --preset release --parallel $(JOBS) --target ingot_cli ingot_serve ingot_examples

demo: configure
	cmake --build --preset release --parallel $(JOBS) --target ingot_cli
	build/bin/ingot build demo/lenet.onnx -o build/lenet.ingot
	build/bin/ingot run build/lenet.ingot --input demo/digits --labels demo/lenet.labels --top 1

test: configure $(VENV)/test.installed
	cmake --build --preset release --parallel $(JOBS)
	INGOT_NVRTC="$${INGOT_NVRTC:-$(PACKAGED_NVRTC)}" ctest --preset release --parallel $(JOBS)
	$(VENV)/bin/python -m pytest -q tests

lint: $(VENV)/test.installed $(VENV)/lint.installed
	scripts/install_packages.sh requirements/build.apt requirements/ci.apt
	$(VENV)/bin/python .ci/lint

# Everything that bench/, scripts/ and demo/train.py need.
venv: $(VENV)/bench.installed

configure:
	@scripts/install_packages.sh requirements/build.apt
	cmake --preset release --log-level=WARNING $(CMAKE_FLAGS)

$(VENV)/bin/pip:
	scripts/install_packages.sh requirements/test.apt
	python3 -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

clean:
	rm -rf build build-*

.NOTPARALLEL:
