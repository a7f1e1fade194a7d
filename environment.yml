name: cpe-wsod
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10  # the Makefile makes this pytorch-gpu when a CUDA build is asked for
  - torchvision
  - timm>=1.0.15
  - transformers>=5
  - numba
  - numpy
  - scipy
  - pillow>=11.3
  - safetensors
  - filelock>=4.2
  - huggingface_hub
  - submitit
  - tensorboard
  - rich
  - jinja2
  - matplotlib-base
  - pyyaml
  - platformdirs
  - tabulate>=0.9
  - wcwidth
  - pip
  - setuptools>=77
  # Tests, benchmarks and checks
  - py-opencv=*=headless*
  - pytest
  - pytest-xdist
  - hypothesis
  - ruff
  - mypy
  - pycocotools
  - pip:
      - import-linter>=2.6
