PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# JAX's CUDA 13 build needs driver 580 or later. Override with CUDA=cuda12, or CUDA= for none.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA ?= $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12))
INSTALLED := .venv/installed$(CUDA)
comma := ,

define install
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[$(1)$(if $(CUDA),$(comma)$(CUDA))]'
	touch $(INSTALLED) $@
endef

.PHONY: train test setup setup-torch

train: setup
	$(BIN)/python train.py --config configs/demo.py --workdir runs/demo

test: setup-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

setup: $(INSTALLED)

setup-torch: $(INSTALLED)-torch

$(INSTALLED): pyproject.toml
	$(call install,dev$(comma)onnx)

# Apart from the above, because PyTorch is several gigabytes and training does without it.
$(INSTALLED)-torch: pyproject.toml
	$(call install,dev$(comma)onnx$(comma)torch)
