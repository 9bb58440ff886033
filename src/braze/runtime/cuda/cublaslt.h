// cuBLASLt, loaded when a model first needs it.
#pragma once

#include <cublasLt.h>

#include <string>
#include <string_view>

#include "braze/runtime/cuda/driver.h"

namespace braze::cuda {

struct CublasLt {
  SharedLibrary library;
  BRAZE_IMPORT(cublasLtCreate);
  BRAZE_IMPORT(cublasLtGetVersion);
  BRAZE_IMPORT(cublasLtGetStatusString);
  BRAZE_IMPORT(cublasLtMatmul);
  BRAZE_IMPORT(cublasLtMatmulAlgoCapGetAttribute);
  BRAZE_IMPORT(cublasLtMatmulAlgoCheck);
  BRAZE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  BRAZE_IMPORT(cublasLtMatmulDescCreate);
  BRAZE_IMPORT(cublasLtMatmulDescDestroy);
  BRAZE_IMPORT(cublasLtMatmulDescSetAttribute);
  BRAZE_IMPORT(cublasLtMatmulPreferenceCreate);
  BRAZE_IMPORT(cublasLtMatmulPreferenceDestroy);
  BRAZE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  BRAZE_IMPORT(cublasLtMatrixLayoutCreate);
  BRAZE_IMPORT(cublasLtMatrixLayoutDestroy);
  BRAZE_IMPORT(cublasLtMatrixLayoutSetAttribute);
};

// These fail, saying how to install it, if it is missing.
const CublasLt& cublaslt();
// As it numbers itself, 130102, and as people do, "13.1.2".
int64_t cublaslt_version();
std::string cublaslt_version_text(int64_t version);
// Its version and path.
std::string describe_cublaslt();
// One for each context, shared by all threads.
cublasLtHandle_t cublaslt_handle(CUcontext context);

// `action` completes "cuBLASLt failed to".
void check(cublasStatus_t status, std::string_view action);

}  // namespace braze::cuda
