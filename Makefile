# Every target creates the environment in .venv/ when it is missing.
ENV   := $(CURDIR)/.venv
BIN   := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

# CONDA_OVERRIDE_CUDA=12.9 asks for a CUDA build. The environment remembers it, and is made again if it changes.
SOLVED_CUDA := $(shell cat .venv/.solved 2>/dev/null)
WANTED_CUDA := $(or $(CONDA_OVERRIDE_CUDA),$(SOLVED_CUDA))

.PHONY: env demo test bench lint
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

# DATASET=voc_2007_val gives it real photos, and the true boxes that recall needs.
bench: env
	"$(BIN)/python" -m tests.benchmarks.run $(if $(DATASET),--dataset "$(DATASET)")

lint: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
