name: cpe-wsod
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10  # the Makefile makes this pytorch-gpu when a CUDA build is asked for
  - torchvision
  - timm
  - numba
  - scipy
  - filelock
  - submitit
  - tensorboard
  - rich
  - jinja2
  - pip
  - setuptools>=77
  # Tests, benchmarks and checks
  - py-opencv=*=headless*
  - pytest
  - pytest-xdist
  - hypothesis
  - ruff
  - mypy
