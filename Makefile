# $(call find_python,CONDITION): the first interpreter whose (major, minor) version meets CONDITION.
# Each is also tried from /, as a pyenv shim fails here if it lacks the version in .python-version.
find_python = $(firstword $(shell for name in $(PYTHON) python3 python3.15 python3.14; do \
  for directory in . /; do (cd $$directory && $$name -c \
    'import sys; sys.version_info[:2] $(1) or sys.exit(1); print(sys.executable)') 2>/dev/null && exit; \
  done; done))
DEMO_PYTHON = $(or $(call find_python,>= (3, 14)),$(error shardfm needs Python 3.14 or later on PATH))
DEV_PYTHON = $(or $(call find_python,== (3, 14)),$(error tests and benchmarks need python3.14 on PATH, \
  because onnxruntime and Vowpal Wabbit have no later build))

VENV ?= .venv
DEV_VENV ?= .venv-dev
PEERS_VENV := build/peers
BIN := $(DEV_VENV)/bin
# One more than the cores, as many tests wait on other processes.
TEST_WORKER_COUNT ?= $(shell expr $$(nproc) + 1)
SOURCES := $(sort $(shell find api core driver proto ps worker -name '*.py' -o -name '*.pyi'))
# An editable install links each file, so it is repeated whenever the list of files changes.
INSTALL_MARKER := installed-$(firstword $(shell echo $(SOURCES) | cksum))
# Modules are compiled on first import, which is faster than compiling all of them at installation.
unexport PYTHONDONTWRITEBYTECODE

# $(call install_project,ENVIRONMENT,EXTRAS)
define install_project
	PYTHONWARNINGS=ignore $(1)/bin/python -m pip install --quiet --no-compile \
	  --constraint constraints.txt --editable '.$(2)' --config-settings editable_mode=strict
	@rm -f $(1)/installed-*
	@touch $(1)/$(INSTALL_MARKER)
endef

.PHONY: benchmark clean demo install install-dev lint peers quick stubs test

install: $(VENV)/$(INSTALL_MARKER)

install-dev: $(DEV_VENV)/$(INSTALL_MARKER)

peers: $(PEERS_VENV)/installed

$(VENV)/pyvenv.cfg:
	$(DEMO_PYTHON) -m venv $(VENV)

$(DEV_VENV)/pyvenv.cfg $(PEERS_VENV)/pyvenv.cfg:
	$(DEV_PYTHON) -m venv $(@D)

$(VENV)/$(INSTALL_MARKER): pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(call install_project,$(VENV))

$(DEV_VENV)/$(INSTALL_MARKER): pyproject.toml constraints.txt | $(DEV_VENV)/pyvenv.cfg
	$(call install_project,$(DEV_VENV),[test])

# xLearn is compiled from source, which needs a C++ compiler.
$(PEERS_VENV)/installed: benchmarks/peer-requirements.txt | $(PEERS_VENV)/pyvenv.cfg
	$(PEERS_VENV)/bin/pip install --quiet --requirement $<
	PATH="$(abspath $(PEERS_VENV))/bin:$$PATH" CMAKE_POLICY_VERSION_MINIMUM=3.5 \
	  pip install --quiet --no-deps --no-build-isolation xlearn==0.40a1 deepctr-torch==0.3.0
	@touch $@

demo: install
	$(VENV)/bin/shardfm demo

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p shardfm

quick: lint
	$(BIN)/pytest --numprocesses $(TEST_WORKER_COUNT) --exitfirst --failed-first -m 'not spark and not slow'

test: lint
	@$${JAVA_HOME:+$$JAVA_HOME/bin/}java -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])' || { \
	  echo "make test needs Java 17 or later for Spark (Debian: default-jre-headless); make quick does not"; \
	  exit 1; }
	$(BIN)/pytest --numprocesses $(TEST_WORKER_COUNT)

benchmark: install-dev peers
	$(BIN)/python benchmarks/speed.py --chart build/speed.svg --figures build/speed.json $(ARGS)

# Generated code must not be newer than the lower bounds of grpcio and protobuf in pyproject.toml.
stubs:
	$(DEV_PYTHON) -m venv build/protoc
	build/protoc/bin/pip install --quiet grpcio-tools==1.86.1
	build/protoc/bin/python -m grpc_tools.protoc -Ishardfm/proto=proto \
	  --python_out=build --pyi_out=build --grpc_python_out=build shardfm/proto/ps.proto
	mv build/shardfm/proto/ps_pb2* proto/

clean:
	rm -rf $(VENV) $(DEV_VENV) build *.egg-info
