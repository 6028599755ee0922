PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
SCRIPTS := $(wildcard bin/* shell/*.sh)
SHELL_CODE := $(wildcard shell/*.sh shell/completions/bash/periodic lib/periodic_tools/*/*.bash docs/demo/parts.d/* \
	docs/*.sh tests/*.bats tests/*.bash tests/tools/*.sh .ci/run)

unexport PYTHONDONTWRITEBYTECODE  # without bytecode, each start compiles the library anew

.PHONY: demo test lint bench torture clean

demo: .venv/installed
	$(BIN)/periodic docs/demo/periodic.conf
	@$(BIN)/periodic --status docs/demo/periodic.conf

test: lint
	$(BIN)/pytest -q
	PATH="$(BIN):$$PATH" bats --print-output-on-failure tests
	PATH="$(BIN):$$PATH" SCALE=0.02 pytest -q tests/torture

torture: .venv/tested
	PATH="$(BIN):$$PATH" pytest -qs tests/torture
	HYPOTHESIS_PROFILE=torture $(BIN)/pytest -q tests/unit/test_parsers.py tests/unit/test_batch.py

lint: .venv/tested
	tests/tools/need.sh test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	shellcheck -x $(SHELL_CODE)
	mandoc -T lint -W warning man/*

# A plain installed copy, without pip or setuptools, whose start-up hooks would flatter the ratios.
bench: .venv/installed
	tests/tools/need.sh bench
	$(PYTHON) -m venv --clear --without-pip .venv-bench
	rm -rf build
	$(BIN)/pip -q --python .venv-bench/bin/python install '.[postgres]' cronstable
	PATH="$(CURDIR)/.venv-bench/bin:$$PATH" .venv-bench/bin/python tests/bench $(ONLY)

.venv/installed: setup.cfg $(SCRIPTS)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv || { tests/tools/need.sh venv && $(PYTHON) -m venv .venv; }
	$(BIN)/pip -q install -e .
	touch $@

.venv/tested: .venv/installed
	$(BIN)/pip -q install -e '.[postgres,test]'
	touch $@

clean:
	rm -rf .venv .venv-bench build lib/*.egg-info docs/demo/state
