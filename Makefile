PYTHON ?= python3

.PHONY: demo test lint reference

demo: .venv-demo/installed
	.venv-demo/bin/python -m examples.demo

test: .venv/installed
	.venv/bin/python -m pytest -n auto $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

reference: .venv/installed
	.venv/bin/python docs/reference.py

# The demo gets CuPy only where there is a GPU for it.
.venv-demo/installed: EXTRAS = examples$(if $(shell command -v nvidia-smi),$(COMMA)cuda)
.venv/installed: EXTRAS = test
COMMA := ,

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
