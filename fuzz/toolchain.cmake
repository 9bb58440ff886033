# Instruments everything for libFuzzer, ASan, UBSan and llvm-cov. The standard library checks its indices too.
set(CMAKE_CXX_FLAGS_INIT "-O1 -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS \
-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fprofile-instr-generate -fcoverage-mapping")
set(CMAKE_BUILD_TYPE Fuzz CACHE STRING "")
foreach(unneeded BRAZE_CUDA BRAZE_PYTHON BRAZE_TESTS BRAZE_CCACHE)
  set(${unneeded} OFF CACHE BOOL "")
endforeach()
