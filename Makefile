PYTHON ?= python3
BASE ?= HEAD
BIN := $(CURDIR)/.venv/bin
BASE_PYTHON ?= $(BIN)/python
TOOLS := $(CURDIR)/.tools
CONDA := $(TOOLS)/python3.15
CONDA_PYTHON := $(if $(shell command -v micromamba),$(CONDA)/bin/python)
SCRIPTS := $(wildcard bin/* shell/*.sh)
SHELL_CODE := $(wildcard shell/*.sh shell/completions/bash/periodic lib/periodic_tools/*/*.bash docs/demo/parts.d/* \
	docs/*.sh tests/*.bats tests/*.bash tests/tools/*.sh tests/tools/bin/* .ci/run)

export PATH := $(BIN):$(TOOLS)/bin:$(PATH)
export PARALLEL_HOME := $(TOOLS)
unexport PYTHONDONTWRITEBYTECODE  # without bytecode, each start compiles the library anew

.PHONY: demo test lint bench compare torture clean

demo: .venv/installed
	$(BIN)/periodic docs/demo/periodic.conf
	@$(BIN)/periodic --status docs/demo/periodic.conf

test: lint $(TOOLS)/unpacked $(if $(CONDA_PYTHON),$(CONDA)/tested)
	tests/tools/suites.sh $(CONDA_PYTHON)

torture: .venv/tested $(TOOLS)/unpacked
	$(BIN)/pytest -q -n 6 --dist worksteal -rP tests/torture
	HYPOTHESIS_PROFILE=torture $(BIN)/pytest -q -n 2 -m hypothesis \
		tests/unit/test_parsers.py tests/unit/test_sched_parts.py tests/unit/test_sched_journal.py

lint: .venv/tested
	tests/tools/need.sh test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	shellcheck -x $(SHELL_CODE)
	mandoc -T lint -W warning man/*

# A plain installed copy, without pip or setuptools, whose start-up hooks would flatter the ratios.
plain_copy = rm -rf build && $(or $(3),$(BIN)/python) -m venv --clear --without-pip $(1) && \
	$(BIN)/pip -q --python $(1)/bin/python install $(2)

bench: .venv/installed $(TOOLS)/unpacked
	tests/tools/need.sh bench
	$(call plain_copy,.venv-bench,'.[postgres]' cronstable)
	PATH="$(CURDIR)/.venv-bench/bin:$$PATH" .venv-bench/bin/python tests/bench $(ONLY)

compare: .venv/installed $(TOOLS)/unpacked
	tests/tools/need.sh bench
	rm -rf $(TOOLS)/base
	git archive --prefix=base/ $(BASE) | tar -x -C $(TOOLS)
	$(call plain_copy,.venv-old,'$(TOOLS)/base[postgres]',$(BASE_PYTHON))
	$(call plain_copy,.venv-new,'.[postgres]')
	.venv-new/bin/python tests/bench/against_base.py .venv-new/bin .venv-old/bin $(ONLY)

.venv/installed: setup.cfg $(SCRIPTS)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { tests/tools/need.sh venv && $(PYTHON) -m venv .venv; }
	$(BIN)/pip -q install -e .
	touch $@

.venv/tested: .venv/installed
	$(BIN)/pip -q install -e '.[postgres,test]'
	touch $@

$(TOOLS)/unpacked: tests/tools/unpack.sh
	tests/tools/unpack.sh $(TOOLS)
	touch $@

# conda-forge builds Python for old C libraries, so it lacks several calls that Debian's has.
$(CONDA)/bin/python:
	MAMBA_ROOT_PREFIX=$(TOOLS)/mamba MAMBA_REGISTER_ENVS=false \
		micromamba create -qy -p $(CONDA) --override-channels -c conda-forge python=3.15 pip

$(CONDA)/tested: .venv/tested | $(CONDA)/bin/python
	$(CONDA)/bin/python -m pip -q install --root-user-action=ignore -e '.[notify,postgres]' aiosmtpd hypothesis pytest pytest-xdist
	touch $@

clean:
	rm -rf .tools .venv .venv-* build lib/*.egg-info docs/demo/state
