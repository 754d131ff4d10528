PYTHON ?= python3
BIOME = npx --yes @biomejs/biome@2.6.12
TYPESCRIPT = npx --yes --package typescript@5.9.3 --package openapi-typescript@7.13.0
PRINT_OPENAPI = import json; from runlens_stream.web import app, openapi; \
	print(json.dumps(openapi.describe_api(app.ENDPOINTS)))

.PHONY: demo test lint bench soak

demo: .venv-demo/installed
	.venv-demo/bin/runlens-stream demo $(ARGS)

test: .venv/installed
	.venv/bin/pytest $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
	$(BIOME) ci static
	mkdir -p .api-types
	.venv/bin/python -c '$(PRINT_OPENAPI)' > .api-types/openapi.json
	$(TYPESCRIPT) openapi-typescript .api-types/openapi.json --output .api-types/openapi.d.ts
	$(TYPESCRIPT) tsc

bench: .venv/installed
	.venv/bin/python -m bench $(ARGS)

soak: .venv/installed
	.venv/bin/python -m tests.soak $(ARGS)

.PHONY: test-core test-lowest check-frameworks frameworks

test-core: .venv-uv/installed
	.ci/test-core $(PYTHON) tested $(ARGS)

test-lowest: .venv-uv/installed
	.ci/test-core $(PYTHON) lowest $(ARGS)

frameworks: .venv/installed .venv-uv/installed
	UV=.venv-uv/bin/uv .venv/bin/python -m tests.conformance --frameworks --patience 30 $(ARGS)

check-frameworks: .venv-uv/installed
	.ci/check-frameworks $(PYTHON) $(ARGS)

.venv-uv/installed: requirements-dev.txt
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet --disable-pip-version-check -c requirements-dev.txt uv
	touch $@

.venv-demo/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --disable-pip-version-check -c requirements.txt -e .
	touch $@

.venv/installed: pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check \
		-c requirements.txt -c requirements-dev.txt -e '.[dev]'
	touch $@
