#!/usr/bin/env bash
# Makes the peers' environments where `python -m benchmarks.speed` looks for them.
# Sonnet needs Python 3.7, which micromamba fetches from conda-forge.
set -euo pipefail
cd "$(dirname "$0")"

python3 -m venv .venv-torch
.venv-torch/bin/pip install torch==2.16.0 numpy setuptools

micromamba create -y -p "$PWD/.venv-sonnet" -c conda-forge python=3.7 pip
.venv-sonnet/bin/python -m pip install dm-sonnet==1.36 tensorflow==1.15.5 \
  tensorflow-probability==0.8.0 'protobuf<3.21'
