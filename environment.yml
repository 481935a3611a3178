# Builds opcheck without root: see docs/install.md.
name: opcheck
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake>=3.22
  - make
  - ninja
  - pkg-config
  - benchmark
  - cli11
  - dlpack
  - eigen
  - fmt
  - gtest
  - libdeflate
  - minizip
  - mpfr
  - nlohmann_json
  - onednn
  - rapidjson
  - sleef
  - zlib
