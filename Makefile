# Every target creates the environment in .venv/ when it is missing.
ENV   := $(CURDIR)/.venv
BIN   := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

# CONDA_OVERRIDE_CUDA=12.9 asks for a CUDA build. The environment remembers it, and is made again if it changes.
SOLVED_CUDA := $(shell cat .venv/.solved 2>/dev/null)
WANTED_CUDA := $(or $(CONDA_OVERRIDE_CUDA),$(SOLVED_CUDA))

.PHONY: env demo test test-pip bench lint docs
ifneq ($(WANTED_CUDA),$(SOLVED_CUDA))
.PHONY: .venv/.solved
endif

env: .venv/.installed

.venv/.solved: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, or take the pip route in README.md."; exit 1; }
	if [ -d "$(ENV)/conda-meta" ]; then "$(CONDA)" env remove -y -q -p "$(ENV)"; fi
ifeq ($(WANTED_CUDA),)
	"$(CONDA)" env create -y -q -p "$(ENV)" -f environment.yml
else
	mkdir -p build
	sed 's/- pytorch>=/- pytorch-gpu>=/' environment.yml > build/environment-cuda.yml
	CONDA_OVERRIDE_CUDA=$(WANTED_CUDA) "$(CONDA)" env create -y -q -p "$(ENV)" -f build/environment-cuda.yml
endif
	echo $(WANTED_CUDA) > $@

.venv/.installed: .venv/.solved pyproject.toml
	"$(BIN)/python" -m pip install -q --no-deps --no-build-isolation -e .
	touch $@

demo: env
	"$(BIN)/python" -m cpe_wsod.demo --output output/demo

test: env
	"$(BIN)/python" -m pytest -n 2

# The pip route, in a virtual environment over one with torch alone: PyPI's torch for Linux is several GB.
test-pip: build/torch-only/.solved
	build/torch-only/bin/python -m tests.pip_route

build/torch-only/.solved:
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda."; exit 1; }
	"$(CONDA)" create -y -q -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge \
		python=3.12 pip "pytorch-cpu>=2.10" torchvision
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
