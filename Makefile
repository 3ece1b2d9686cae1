# Each target sets up what it needs from nothing but Python 3.11 or newer.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
# For test, lint and failures. EXTRAS=dev,neural adds torch, and so runs the FT-Transformer's tests.
EXTRAS ?= dev
# A variable, because `call` would split the list at its comma.
BENCH_EXTRAS := dev,neural

# $(call install,FOLDER,PIP ARGUMENTS). uv is for torch, whose gigabytes take pip many minutes.
define install
	@test -n "$(PYTHON)" || { echo "Wattline needs Python 3.11 or newer." >&2; exit 2; }
	test -x $(1)/bin/pip || $(PYTHON) -m venv $(1)
	test -x $(1)/bin/uv || $(1)/bin/pip install --quiet --constraint constraints.txt uv
	$(1)/bin/uv pip install --quiet --compile-bytecode --system-certs --python $(1) $(2)
	@touch $@
endef

.PHONY: demo live test lint failures bench schemas

demo: .venv/.installed
	$(BIN)/wattline demo --out out/demo

live: .venv/.installed
	$(BIN)/wattline demo --live

# One process more than two cores, since the tests on Kafka spend much of their time waiting.
test: .venv/.installed-$(EXTRAS)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/.installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

failures: .venv/.installed-$(EXTRAS)
	$(BIN)/pytest --long tests/stream/test_failures.py \
		tests/history/test_archive.py::test_the_topics_are_kept_exactly_once_through_kills \
		tests/scheduling/test_scheduler_loop.py::test_live_it_follows_requests_and_keeps_the_peak_through_a_kill \
		tests/sinks/test_notify.py::test_nothing_is_lost_or_repeated_across_a_kill

bench: .venv-bench/.installed .venv-lleaves/.installed
	PYTHONPATH=tests .venv-bench/bin/python -m benchmarks $(ONLY)

schemas: .venv/.installed
	$(BIN)/python docs/write_schemas.py

.venv/.installed: pyproject.toml constraints.txt
	$(call install,.venv,--constraint constraints.txt --editable .)

.venv/.installed-$(EXTRAS): pyproject.toml constraints.txt
	$(call install,.venv,--constraint constraints.txt --editable '.[$(EXTRAS)]')
	@touch .venv/.installed

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt
	$(call install,.venv-bench,--editable '.[$(BENCH_EXTRAS)]' --requirement benchmarks/requirements.txt)

# lleaves needs an older llvmlite than Numba does.
.venv-lleaves/.installed:
	$(call install,.venv-lleaves,lleaves==1.3.0 'llvmlite==0.43.*')
