VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal
LOCK := requirements-lock.txt

# A sourced ROS 2 supplies its packages to the venv, and NumPy stays at the version that they were
# built for (Humble's is too old, so it rises to the last 1.x). With none, rclpy comes from wheels,
# which must never be installed beside a sourced ROS, and the lock file fixes every version.
ifdef ROS_DISTRO
VENV_OPTIONS := --system-site-packages
NUMPY_VERSION = $(shell $(BIN)/python -c "import numpy; print(numpy.__version__)")
CONSTRAINTS = $(if $(filter 1.21.%,$(NUMPY_VERSION)),'numpy<2',numpy==$(NUMPY_VERSION))
ROS_EXTRA :=
else
CONSTRAINTS := --constraint $(LOCK)
ROS_EXTRA := ros,
endif
STAMP := $(VENV)/installed-$(or $(ROS_DISTRO),wheels)

.PHONY: install demo test test-fast lint lock

install: $(STAMP)-all

demo: $(STAMP)-base
	$(BIN)/ruap demo $(SOURCE)

test: lint
	$(PYTEST)

test-fast: $(STAMP)-all
	$(PYTEST) -m "not slow"

# mypy and import-linter read `ruap_training` by its installed name, through a link.
lint: $(STAMP)-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/typed && ln -sfn ../../training $(VENV)/typed/ruap_training
	PYTHONPATH=$(VENV)/typed $(BIN)/lint-imports --no-cache
	MYPYPATH=$(VENV)/typed $(BIN)/mypy -p ruap_ros -p ruap_training
	MYPYPATH=$(VENV)/typed $(BIN)/mypy --cache-dir .mypy_cache/scripts setup.py launch/attention.launch.py scripts/*.py

# Pin the latest release of each library, for every supported Python and processor. Needs uv.
lock:
	uv pip compile setup.py --extra ros --extra train --extra test --universal --python-version 3.10 \
		--upgrade --no-annotate --custom-compile-command "make lock" --quiet --output-file $(LOCK)

$(STAMP):
	@if ls $(VENV)/installed-* >/dev/null 2>&1; then \
		echo "$(VENV) was made for another ROS set-up; delete it, or source the same ROS"; exit 1; fi
	@python="$(or $(PYTHON),$$(scripts/find_python))" && echo "Creating $(VENV) with $$python" \
		&& "$$python" -m venv $(VENV_OPTIONS) $(VENV)
	touch $(VENV)/COLCON_IGNORE $@

$(STAMP)-base: setup.py $(LOCK) | $(STAMP)
	$(PIP) -e '.[$(ROS_EXTRA)eval]' $(CONSTRAINTS)
	touch $@

$(STAMP)-all: setup.py $(LOCK) | $(STAMP)
	$(PIP) -e '.[$(ROS_EXTRA)train,test]' $(CONSTRAINTS)
	touch $@
