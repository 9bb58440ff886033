#include "braze/runtime/cpu/openblas.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "braze/plan/plan.h"
#include "braze/runtime/cpu/f32_gemm.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"
#include "braze/support/shared_library.h"

namespace braze {
namespace {

// CBLAS's interface, which is fixed, so that building needs none of its headers.
constexpr int kRowMajor = 101;
constexpr int kPlain = 111;
constexpr int kTransposed = 112;
template <class T>
using CblasGemm = void(int order, int a_form, int b_form, int m, int n, int k, T alpha, const T* a, int a_stride,
                       const T* b, int b_stride, T beta, T* c, int c_stride);

struct OpenBlas {
  SharedLibrary library;
  std::tuple<CblasGemm<float>*, CblasGemm<double>*> gemms;
};

const OpenBlas& openblas() {
  static const OpenBlas loaded = [] {
    const auto library = SharedLibrary::open(
        {kOpenBlasLibrary},
        "matmuls on the CPU need OpenBLAS, which can't be loaded ({}). Install it: apt install libopenblas0");
    library.function<void(int)>("openblas_set_num_threads")(1);
    return OpenBlas{
        library,
        {library.function<CblasGemm<float>>("cblas_sgemm"), library.function<CblasGemm<double>>("cblas_dgemm")}};
  }();
  return loaded;
}

int narrow(long long size) {
  if (!std::in_range<int>(size))
    fail("a matmul has a size or stride of {}, past OpenBLAS's 32 bits. Use less data.", size);
  return static_cast<int>(size);
}

// BLAS wants a stride of at least a row's length, even where there is one row, or none, and the stride means nothing.
int stride_of(long long stride, long long rows, long long columns) {
  return narrow(rows > 1 && columns > 0 ? stride : std::max(columns, 1LL));
}

template <class T>
void gemm(bool a_transposed, bool b_transposed, long long m, long long n, long long k, const T* a, long long a_stride,
          const T* b, long long b_stride, T* c, long long c_stride) {
  if constexpr (std::is_same_v<T, float>) {
    const Strided<const T> right{b, b_stride, 1};
    if (!a_transposed &&
        try_f32_gemm(m, n, k, {a, a_stride, 1}, b_transposed ? right.transposed() : right, {c, c_stride, 1}))
      return;
  }
  const ForkDelay delay;  // OpenBLAS takes its buffers under a lock
  std::get<CblasGemm<T>*>(openblas().gemms)(
      kRowMajor, a_transposed ? kTransposed : kPlain, b_transposed ? kTransposed : kPlain, narrow(m), narrow(n),
      narrow(k), 1, a, a_transposed ? stride_of(a_stride, k, m) : stride_of(a_stride, m, k), b,
      b_transposed ? stride_of(b_stride, n, k) : stride_of(b_stride, k, n), 0, c, stride_of(c_stride, m, n));
}

}  // namespace

const HostServices& openblas_services() {
  static constexpr HostServices kServices{gemm<float>, gemm<double>};
  openblas();
  return kServices;
}

std::string describe_openblas() {
  const SharedLibrary& library = openblas().library;
  return fmt::format("{}, at {}", library.function<const char*()>("openblas_get_config")(), library.path());
}

}  // namespace braze
