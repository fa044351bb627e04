PYTHON ?= python3

# Packages are installed without bytecode. Where none may be written, each of the processes that the
# tests start would compile NumPy or PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-core lint reference site architectures

demo: .venv-demo/installed
	.venv-demo/bin/python -m examples.demo

test: .venv/installed
	.venv/bin/python -m pytest -n auto $(ARGS)

# For another Python: `make test-core PYTHON=python3.13`. Tests skip what is not installed.
CORE := .venv-$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
test-core: $(CORE)/installed
	$(CORE)/bin/python -m pytest -n auto --device cpu $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

reference: .venv/installed
	.venv/bin/python docs/reference.py

site: .venv-docs/installed
	.venv-docs/bin/mkdocs build

# The draw depends on each library's list of models, so their releases are fixed.
ARCHITECTURES := torch==2.14.1 torchvision==0.29.1 transformers==5.27.1 timm==1.0.32 diffusers==0.44.0
architectures: .venv-architectures/installed
	.venv-architectures/bin/python -m tests.formats.torch.architectures.sweep $(ARGS)

# The demo gets CuPy only where there is a GPU for it.
.venv-demo/installed: EXTRAS = examples$(if $(shell command -v nvidia-smi),$(COMMA)cuda)
.venv/installed: EXTRAS = test
.venv-docs/installed: EXTRAS = docs
$(CORE)/installed: EXTRAS = test-core
.venv-architectures/installed: EXTRAS = torch
.venv-architectures/installed: PINS = $(ARCHITECTURES)
COMMA := ,

%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]' $(PINS)
	touch $@
