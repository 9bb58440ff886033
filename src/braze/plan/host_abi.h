// How the runtime calls embedded host code. Generated kernels include this file too, so it includes nothing.
#pragma once

namespace braze {

// c[m, n] = a[m, k] b[k, n], row-major, on the calling thread. A transposed operand is stored the other way round.
template <class T>
using HostGemm = void (*)(bool a_transposed, bool b_transposed, long long m, long long n, long long k, const T* a,
                          long long a_stride, const T* b, long long b_stride, T* c, long long c_stride);

// Set if the plan requires OpenBLAS.
struct HostServices {
  HostGemm<float> gemm_f32;
  HostGemm<double> gemm_f64;
};

// Called once for each task, from any thread. `scratch` is aligned to 64 bytes.
using HostKernel = void(const long long* arguments, long long task, void* scratch, const HostServices* services);

// A LibraryCall's entry. It enqueues on `stream`, a cudaStream_t that may be capturing, in the current context. It is
// called from any thread, and returns null or else a static text that says what failed.
using LibraryEntry = const char*(const long long* arguments, void* stream, bool uses_pdl);

}  // namespace braze
