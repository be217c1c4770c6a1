PYTHON ?= python3
BIN := .venv/bin
# `make test TESTS=` runs the slow ones too.
TESTS ?= not slow
OLDEST_RAY := 2.59.0
# `make bench`, `make accuracy` and `make deep` need the public data sets, and rewrite their tables in docs/results.md.
ROUNDS ?= 3
SCALE ?= 1

.PHONY: setup demo test test-oldest-ray lint docs reference picture accuracy deep bench

setup: .venv/base.done

.venv/base.done: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q fraudray  # as pip does for all but an editable package
	touch $@

.venv/dev.done .venv/docs.done .venv/bench.done: .venv/%.done: .venv/base.done
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

demo: .venv/base.done
	$(BIN)/fraudray demo --overwrite

test: .venv/dev.done
	$(BIN)/python -m compileall -q fraudray
	$(BIN)/pytest -m "$(TESTS)"

# Beside the environment's own Ray, which it hides only for these tests.
build/ray-$(OLDEST_RAY)/done: | .venv/dev.done
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) ray==$(OLDEST_RAY)
	touch $@

test-oldest-ray: .venv/dev.done build/ray-$(OLDEST_RAY)/done
	PYTHONPATH=$(CURDIR)/build/ray-$(OLDEST_RAY) $(BIN)/pytest -m any_ray

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.done
	$(BIN)/mkdocs build

reference: .venv/base.done
	$(BIN)/python -m tools.reference

picture: .venv/base.done
	$(BIN)/python -m tools.report_picture

accuracy: .venv/base.done
	$(BIN)/python -m benchmarks.accuracy "$(FRAUDRAY_DATA)" build/accuracy
	$(BIN)/python -m benchmarks.handbook "$(FRAUDRAY_DATA)" build/handbook
	$(BIN)/python -m benchmarks.payments "$(FRAUDRAY_DATA)" build/payments

deep: .venv/dev.done
	$(BIN)/python -m benchmarks.deep "$(FRAUDRAY_DATA)" build/deep
	$(BIN)/python -m benchmarks.attention "$(FRAUDRAY_DATA)" build/attention

build/peers/done: benchmarks/rivals/peers.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/pip install --quiet --requirement benchmarks/rivals/peers.txt
	touch $@

# `make bench PARTS="night s3"` runs only some parts. Spark needs Java, and the parts on S3 need SeaweedFS's `weed`.
bench: .venv/bench.done $(if $(filter spark compilers,$(or $(PARTS),spark)),build/peers/done)
	$(BIN)/python -m compileall -q fraudray
	$(BIN)/python -m benchmarks.speed "$(FRAUDRAY_DATA)" build/bench $(PARTS) --rounds $(ROUNDS) --scale $(SCALE)
