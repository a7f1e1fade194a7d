# Every target creates the environment in .venv/ when it is missing.
ENV   := $(CURDIR)/.venv
BIN   := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

CREATE := "$(CONDA)" create -y -q --override-channels -c conda-forge

# uv compiles no bytecode, so with this set every process would compile torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: env demo test test-pip bench lint docs

env: .venv/.installed

# conda-forge gives Python and Detectron2's files. All else comes from PyPI.
.venv/.created: .python-version tools/add_detectron2.py
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, or take the pip route in README.md."; exit 1; }
	@test ! -e "$(ENV)" || { echo ".venv/ is out of date or not ours. Move or delete it, and run make again."; exit 1; }
	$(CREATE) -p "$(ENV)" python=$(shell cat .python-version) pip
	"$(BIN)/python" -m pip install -q uv
	$(CREATE) -p "$(CURDIR)/build/detectron2" --no-deps "detectron2=0.6=cpu_py312*"
	"$(BIN)/python" tools/add_detectron2.py build/detectron2
	touch $@

.venv/.installed: .venv/.created pyproject.toml
	"$(BIN)/uv" pip install -q --python "$(BIN)/python" -e ".[dev]"
	touch $@

demo: env
	"$(BIN)/python" -m cpe_wsod.demo --output output/demo

test: env
	"$(BIN)/python" -m pytest -n 2

# The pip route on the latest Python, in a virtual environment over one with torch alone, which uv installs faster.
test-pip: build/torch-only/.created
	build/torch-only/bin/python -m tests.pip_route

build/torch-only/.created: | env
	$(CREATE) -p "$(CURDIR)/$(@D)" python=3.15 pip
	"$(BIN)/uv" pip install -q --python $(@D)/bin/python torch torchvision
	touch $@

# DATASET=voc_2007_val gives it real photos, and the ground truth that recall needs.
bench: env
	"$(BIN)/python" -m tests.benchmarks.run $(if $(DATASET),--dataset "$(DATASET)")

# The generated part of the reference pages. A test fails while it is out of date.
docs: env
	"$(BIN)/python" docs/generate.py

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-logo
	"$(BIN)/mypy"
