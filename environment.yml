# Everything that builds, tests and benchmarks braze. `./dev` installs it.
name: braze
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu_mkl*
  # The compiler
  - llvmdev=19.1.7
  - clangdev=19.1.7
  - zlib
  - zstd
  - onednn=*=omp*
  - hip-runtime-amd=6.3.3  # For hiprtc, which needs no GPU.
  - cuda-nvrtc=13.0  # Nor does NVRTC.
  - spdlog
  - dlpack
  - xxhash
  - nlohmann_json
  - cli11
  - utfcpp
  - libonnx
  - onnxruntime-cpp=1.24=*cpu  # For its headers: the oldest release that the plugin serves.
  - nanobind
  # The build
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  - scikit-build-core
  - patchelf>=0.19
  - wheel
  - pip
  # Tests, models and lint
  - gtest
  - pytest
  - pytest-xdist
  - hypothesis
  - transformers
  - accelerate
  - timm
  - torchvision
  - clang-format=19.1.7
  - clang-tools=19.1.7
  - ruff
  - mypy
  - pip:
      - diffusers
      - expecttest
      - onnx
      - onnxruntime
      - onnxscript
      - torchao
