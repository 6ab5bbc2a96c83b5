name: brim
channels:
  - conda-forge
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake>=3.25
  - ninja
  - ccache
  - onednn>=3=omp*
  - libhwy
  - eigen
  - xbyak
  - nlohmann_json
  - fmt
  - cli11
  - zlib
  - minizip
  - dlpack
  - libpng
  - libjpeg-turbo
  - libexif
  - gtest
  - gmock
  - openmpi
  - python>=3.11,<3.15  # ONNX Runtime, which the tests compare with, has no wheels for later ones
  - pip
