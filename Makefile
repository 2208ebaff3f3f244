# A version, command or path. uv finds that interpreter, or downloads it.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(PYTHON_VERSION)
BIN := .venv/bin
UV := .uv/bin/uv
INSTALLED := .venv/installed
DEVICE_INSTALLED := .venv/device/installed
UV_INSTALL := $(UV) pip install --quiet --system-certs
CHECK_VENV := $(BIN)/python --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)."
DEMO := $(BIN)/probenas run --data runs/demo/images --resolution 48,64 --max-latency-ms 0.5 --time 90s
PREDICT := $(BIN)/python studies/predict_with_the_best.py
DEMO_IMAGES := runs/demo/images/*/0.png

# uv writes no bytecode, so the first import must, for the many processes that follow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-kernels test-cuda browser servers runtimes test-arm

install: $(INSTALLED)

# Any Python 3 can install uv. Outside this directory, pyenv does not insist on .python-version.
$(UV):
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

# An environment of another Python version is replaced.
# On Linux, PyPI's torch is a CUDA build of several gigabytes, so PyTorch's CPU index is tried first.
$(INSTALLED): pyproject.toml .python-version optuna_probenas/__init__.py | $(UV)
	@$(CHECK_VENV) || $(UV) venv --clear --no-project --system-certs --python "$(PYTHON)" .venv \
		>.uv/venv.log 2>&1 || true
	@$(CHECK_VENV) || { echo "Python $(PYTHON_VERSION) is required, but PYTHON=$(PYTHON) did not" \
		"provide it. Install it, or pass PYTHON=/path/to/python$(PYTHON_VERSION)." >&2; exit 1; }
	UV_HTTP_RETRIES=0 $(UV_INSTALL) --python .venv --editable ".[dev]" --torch-backend cpu 2>/dev/null \
		|| $(UV_INSTALL) --python .venv --editable ".[dev]"
	touch $@

# Exit status 69 means that the weights could not be downloaded.
demo: install
	$(BIN)/python studies/demo_photos.py runs/demo/images
	$(DEMO) --out runs/demo/pretrained && $(PREDICT) runs/demo/pretrained $(DEMO_IMAGES) || { \
		test $$? = 69 && echo "The demo continues without pretrained weights, in the CNN space." \
		&& $(DEMO) --out runs/demo/cnn --space cnn --teacher none \
		&& $(PREDICT) runs/demo/cnn $(DEMO_IMAGES); }

# The report and the dashboard are tested in Chromium: the system's, or else Playwright's.
# It depends on `servers` because two apt processes cannot run at once.
browser: install servers
	command -v chromium >/dev/null \
		|| (apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium fonts-liberation) \
		|| $(BIN)/playwright install chromium

# The tests start their own sshd and PostgreSQL on loopback.
servers:
	(test -x /usr/sbin/sshd && ls /usr/lib/postgresql/*/bin/initdb >/dev/null) \
		|| (PATH="$$PATH:/usr/sbin" command -v sshd && command -v initdb) >/dev/null \
		|| (apt-get update -qq && apt-get install -y -qq --no-install-recommends openssh-server postgresql)

# A device's dependencies, in the oldest supported versions.
$(DEVICE_INSTALLED): tests/device-requirements.txt | install
	$(UV) venv --quiet --clear --no-project --python 3.11 .venv/device
	$(UV_INSTALL) --python .venv/device --requirement $<
	touch $@

# The runtimes of docs/applications.md. Outside CI, the tests of one that cannot be set up are skipped.
runtimes: install
	-test -d .venv/cpp || micromamba create --quiet --yes --prefix "$$PWD/.venv/cpp" \
		--channel conda-forge "onnxruntime-cpp=*=*cpu"
	-test -d .venv/web/node_modules || npm install --silent --prefix .venv/web onnxruntime-web
	-test -x .venv/runtimes/bin/pnnx || ($(UV) venv --quiet --clear --no-project .venv/runtimes \
		&& $(UV_INSTALL) --python .venv/runtimes --no-deps numpy pillow openvino ncnn pnnx)

# Debian's Python for 64-bit ARM, to run under QEMU.
.venv/arm: | install
	apt-get update -qq && apt-get install -y -qq --no-install-recommends qemu-user-static mmdebstrap
	rm -rf $@.part
	mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6 bookworm $@.part
	$(UV_INSTALL) --python-platform aarch64-manylinux_2_28 --python-version 3.11 \
		--target $@.part/usr/lib/python3/dist-packages --requirement tests/device-requirements.txt
	mv $@.part $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These tests fill the bytecode and Numba caches, which each process of the others would compile.
test-kernels: install
	$(BIN)/pytest tests/ops

# Downloads are network-bound, so they run in parallel with each other and with the linters.
test:
	$(MAKE) --jobs 5 lint test-kernels browser runtimes $(DEVICE_INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not arm" --ignore tests/ops

test-arm: servers .venv/arm
	$(BIN)/pytest -m arm

test-cuda: install
	$(BIN)/pytest -m cuda -rs
