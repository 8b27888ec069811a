# The compiler and the headers of scripts/check-cuda. They are installed without what they depend on, as nothing runs.
name: rtrain-cuda
channels: [conda-forge]
dependencies:
  - cuda-version=13.0
  - cuda-cccl_linux-64
  - cuda-crt-dev_linux-64
  - cuda-crt-tools
  - cuda-cudart-dev_linux-64
  - cuda-cudart-static_linux-64
  - cuda-nvcc-dev_linux-64
  - cuda-nvcc-impl
  - cuda-nvcc-tools
  - cuda-nvvm-dev_linux-64
  - cuda-nvvm-impl
  - cuda-nvvm-tools
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - libtorch=2.10.0=cuda130_mkl*
  - nccl
