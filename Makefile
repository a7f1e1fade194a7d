# Every target creates the environment in .venv/ when it is missing.
ENV   := $(CURDIR)/.venv
BIN   := $(ENV)/bin
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))) $(MAMBA_EXE) $(CONDA_EXE))

.PHONY: env demo test bench lint

env: .venv/.installed

.venv/.solved: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, or take the pip route in README.md."; exit 1; }
	if [ -d "$(ENV)/conda-meta" ]; then "$(CONDA)" env remove -y -q -p "$(ENV)"; fi
	"$(CONDA)" env create -y -q -p "$(ENV)" -f environment.yml
	touch $@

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
