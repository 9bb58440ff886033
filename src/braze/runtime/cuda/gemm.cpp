// cuBLASLt is column-major, and a row-major matrix is its transpose in column-major order. So `result = left right` is
// posed as `D = A B`, with D the result's transpose, A the right operand's and B the left's. No data moves, and the
// bias runs along D's rows, as cuBLASLt wants it.
#include "braze/runtime/cuda/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <utility>

#include "braze/plan/arena.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::cuda {
namespace {

// A column-major matrix, as it is stored.
struct Matrix {
  DType dtype = DType::kF32;
  bool transposed = false;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading_stride = 0;
  int64_t batch_stride = 0;
  int64_t alignment = 0;  // in bytes, of every column of every batch
  bool operator==(const Matrix&) const = default;
};

// All that the choice of algorithm depends on.
struct Problem {
  int64_t batch = 0;
  Matrix a, b, c, d;
  bool has_residual = false;
  bool has_scales = false;
  int64_t bias_alignment = 0;  // 0 with no bias
  GemmCall::Activation activation = GemmCall::Activation::kNone;
  int64_t workspace_bytes = 0;
  int rank = 0;  // these three are the GemmAlgorithm's
  std::vector<int64_t> words;
  int64_t library_version = 0;

  int64_t results() const { return batch * d.rows * d.columns; }
  bool operator==(const Problem&) const = default;
};

// What GemmAlgorithm::words holds.
struct Stored {
  cublasLtMatmulAlgo_t algorithm;
  int64_t results;     // of the problem that it was measured on
  int64_t capability;  // of the GPU that it was measured on. The first release's words end before this
};
using StoredWords = std::array<int64_t, sizeof(Stored) / sizeof(int64_t)>;

// The one thing that the runtime prints: it has no caller to tell, and the model runs on, maybe slower.
void report_other_version(int64_t measured_with) {
  static std::once_flag once;
  std::call_once(once, [&] {
    fmt::print(stderr,
               "braze: this model was tuned with cuBLASLt {}, and this is {}, so the library chooses its own "
               "algorithms. Compile the model here to tune them again.\n",
               cublaslt_version_text(measured_with), cublaslt_version_text(cublaslt_version()));
  });
}

bool is_aligned_for(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoCapAttributes_t need,
                    const Matrix& matrix) {
  uint32_t bytes = 0;
  size_t written = 0;
  const cublasStatus_t status =
      cublaslt().cublasLtMatmulAlgoCapGetAttribute(&algorithm, need, &bytes, sizeof bytes, &written);
  return status == CUBLAS_STATUS_SUCCESS && bytes <= matrix.alignment;
}

struct Address {
  int buffer = -1;  // none
  int64_t offset = 0;

  std::byte* in(const Bindings& bindings) const { return buffer < 0 ? nullptr : bindings.buffers[buffer] + offset; }
};

struct Operands {
  Address a, b, c, d, bias, workspace, a_scales, b_scales;
  double alpha = 1;
};

template <class Handle>
using Descriptor = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::kE4M3) return CUDA_R_8F_E4M3;
  if (dtype == DType::kF16) return CUDA_R_16F;
  if (dtype == DType::kBF16) return CUDA_R_16BF;
  return dtype == DType::kF32 ? CUDA_R_32F : CUDA_R_64F;
}

cublasLtEpilogue_t epilogue_of(const Problem& problem) {
  const bool bias = problem.bias_alignment != 0;
  if (problem.activation == GemmCall::Activation::kRelu) {
    return bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  }
  if (problem.activation == GemmCall::Activation::kGeluTanh) {
    return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  }
  return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// An attribute's size must be exactly its documented type's, so each caller names the type.
template <class T, class Handle, class Attribute>
void set(const Descriptor<Handle>& descriptor, cublasStatus_t (*setter)(Handle, Attribute, const void*, size_t),
         Attribute attribute, auto value) {
  const auto typed = static_cast<T>(value);
  check(setter(descriptor.get(), attribute, static_cast<const void*>(&typed), sizeof typed), "describe a matmul");
}

Descriptor<cublasLtMatrixLayout_t> describe_matrix(const Matrix& matrix, int64_t batch) {
  cublasLtMatrixLayout_t handle = nullptr;
  check(cublaslt().cublasLtMatrixLayoutCreate(&handle, data_type(matrix.dtype), static_cast<uint64_t>(matrix.rows),
                                              static_cast<uint64_t>(matrix.columns), matrix.leading_stride),
        "describe a matrix");
  Descriptor<cublasLtMatrixLayout_t> layout(handle, cublaslt().cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    const auto setter = cublaslt().cublasLtMatrixLayoutSetAttribute;
    set<int32_t>(layout, setter, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set<int64_t>(layout, setter, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

Descriptor<cublasLtMatmulDesc_t> describe_operation(const Problem& problem) {
  const bool f64 = problem.a.dtype == DType::kF64;
  cublasLtMatmulDesc_t handle = nullptr;
  check(cublaslt().cublasLtMatmulDescCreate(&handle, f64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                            f64 ? CUDA_R_64F : CUDA_R_32F),
        "describe a matmul");
  Descriptor<cublasLtMatmulDesc_t> operation(handle, cublaslt().cublasLtMatmulDescDestroy);
  const auto setter = cublaslt().cublasLtMatmulDescSetAttribute;
  set<int32_t>(operation, setter, CUBLASLT_MATMUL_DESC_TRANSA, problem.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, setter, CUBLASLT_MATMUL_DESC_TRANSB, problem.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<uint32_t>(operation, setter, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(problem));
  // The heuristic reads nothing through this pointer, but takes the bias's alignment from its value.
  if (problem.bias_alignment != 0) {
    set<uintptr_t>(operation, setter, CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem.bias_alignment);
  }
  if (problem.a.dtype == DType::kE4M3) set<int8_t>(operation, setter, CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1);
  if (problem.has_scales) {
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE})
      set<int32_t>(operation, setter, mode, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    for (const auto pointer : {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER})
      set<uintptr_t>(operation, setter, pointer, kBufferAlignment);
  }
  return operation;
}

Descriptor<cublasLtMatmulPreference_t> describe_limits(const Problem& problem) {
  cublasLtMatmulPreference_t handle = nullptr;
  check(cublaslt().cublasLtMatmulPreferenceCreate(&handle), "describe a matmul");
  Descriptor<cublasLtMatmulPreference_t> limits(handle, cublaslt().cublasLtMatmulPreferenceDestroy);
  const auto setter = cublaslt().cublasLtMatmulPreferenceSetAttribute;
  set<uint64_t>(limits, setter, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem.workspace_bytes);
  // The other schemes round a split K's partial sums to the result's type.
  set<uint32_t>(limits, setter, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set<uint32_t>(limits, setter, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  set<uint32_t>(limits, setter, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  set<uint32_t>(limits, setter, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set<uint32_t>(limits, setter, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);
  return limits;
}

// Puts a GemmCall's expressions into numbers.
struct Evaluator {
  std::span<const Buffer> buffers;
  const SymbolValues& symbols;

  Address address(const BufferRef& ref) const { return {ref.buffer, ref.offset.evaluate(symbols)}; }

  Address address(const std::optional<BufferRef>& ref) const { return ref ? address(*ref) : Address(); }

  int64_t alignment(const BufferRef& ref) const {
    return std::gcd(buffers[ref.buffer].is_callers() ? kBufferAlignment : kArenaAlignment,
                    ref.offset.evaluate(symbols));
  }

  // The transpose of a matrix of `rows` by `columns`.
  Matrix transpose(const MatrixRef& ref, DType dtype, int64_t batch, int64_t rows, int64_t columns) const {
    Matrix matrix{dtype, ref.column_major, columns, rows};
    if (ref.column_major) std::swap(matrix.rows, matrix.columns);
    // Along an extent of 1 a stride may be anything, but cuBLASLt checks it all the same.
    matrix.leading_stride = matrix.columns > 1 ? ref.leading_stride.evaluate(symbols) : matrix.rows;
    matrix.batch_stride = batch > 1 ? ref.batch_stride.evaluate(symbols) : 0;
    matrix.alignment =
        std::gcd(alignment(ref.data), std::gcd(matrix.leading_stride, matrix.batch_stride) * size_of(dtype));
    return matrix;
  }

  Problem problem(const GemmCall& call) const {
    const int64_t batch = call.batch.evaluate(symbols);
    const int64_t m = call.m.evaluate(symbols);
    const int64_t n = call.n.evaluate(symbols);
    const int64_t k = call.k.evaluate(symbols);
    return {.batch = batch,
            .a = transpose(call.right, call.operand_type, batch, k, n),
            .b = transpose(call.left, call.operand_type, batch, m, k),
            .c = transpose(call.residual.value_or(call.result), call.result_type, batch, m, n),
            .d = transpose(call.result, call.result_type, batch, m, n),
            .has_residual = call.residual.has_value(),
            .has_scales = call.row_scales.has_value(),
            .bias_alignment = call.bias ? alignment(*call.bias) : 0,
            .activation = call.activation,
            .workspace_bytes = byte_size(buffers[call.workspace].type, symbols),
            .rank = call.algorithm.rank,
            .words = call.algorithm.words,
            .library_version = call.algorithm.library_version};
  }

  Operands operands(const GemmCall& call) const {
    return {.a = address(call.right.data),
            .b = address(call.left.data),
            .c = address(call.residual.value_or(call.result).data),
            .d = address(call.result.data),
            .bias = address(call.bias),
            .workspace = {call.workspace},
            .a_scales = address(call.column_scales),
            .b_scales = address(call.row_scales),
            .alpha = call.alpha};
  }
};

}  // namespace

class Matmul {
 public:
  Matmul(cublasLtHandle_t handle, int capability, const Problem& problem, const std::string& name)
      : handle_(handle),
        capability_(capability),
        problem_(problem),
        operation_(describe_operation(problem)),
        a_(describe_matrix(problem.a, problem.batch)),
        b_(describe_matrix(problem.b, problem.batch)),
        c_(describe_matrix(problem.c, problem.batch)),
        d_(describe_matrix(problem.d, problem.batch)) {
    const std::optional<cublasLtMatmulAlgo_t> stored = stored_algorithm();
    algorithm_ = stored ? *stored : ask_heuristic(name);
  }

  GemmAlgorithm algorithm() const {
    const auto words = std::bit_cast<StoredWords>(Stored{algorithm_, problem_.results(), capability_});
    return {.words = {words.begin(), words.end()}, .library_version = cublaslt_version()};
  }

  const Problem& problem() const { return problem_; }

  void launch(const Operands& operands, const Bindings& bindings, Stream stream) {
    const auto point = [&](cublasLtMatmulDescAttributes_t attribute, const Address& vector) {
      if (const void* start = vector.in(bindings))
        set<const void*>(operation_, cublaslt().cublasLtMatmulDescSetAttribute, attribute, start);
    };
    point(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    point(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.a_scales);
    point(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.b_scales);
    const auto with_scales = [&]<class Scale>(Scale alpha) {
      const Scale beta = problem_.has_residual ? 1 : 0;
      void* workspace = problem_.workspace_bytes > 0 ? operands.workspace.in(bindings) : nullptr;
      check(cublaslt().cublasLtMatmul(handle_, operation_.get(), &alpha, operands.a.in(bindings), a_.get(),
                                      operands.b.in(bindings), b_.get(), &beta, operands.c.in(bindings), c_.get(),
                                      operands.d.in(bindings), d_.get(), &algorithm_, workspace,
                                      static_cast<size_t>(problem_.workspace_bytes), stream),
            "launch a matmul");
    };
    problem_.a.dtype == DType::kF64 ? with_scales(operands.alpha) : with_scales(static_cast<float>(operands.alpha));
  }

 private:
  // The plan's, if it holds here. A bucket spans 4x in rows, and what won at one end says little of the other, where
  // the tiles fill the card differently. The heuristic knows the shape, so it decides there.
  std::optional<cublasLtMatmulAlgo_t> stored_algorithm() const {
    constexpr double kReach = 1.25;
    StoredWords words{};
    if (problem_.words.size() != words.size() && problem_.words.size() != words.size() - 1) return std::nullopt;
    words.back() = capability_;
    std::ranges::copy(problem_.words, words.begin());
    const auto [algorithm, results, capability] = std::bit_cast<Stored>(words);
    // Another kind of GPU may run the algorithm, and yet have far faster ones.
    if (capability != capability_) return std::nullopt;
    if (problem_.library_version != cublaslt_version()) {
      report_other_version(problem_.library_version);
      return std::nullopt;
    }
    const double ratio = static_cast<double>(results) / static_cast<double>(problem_.results());
    if (ratio > kReach || ratio < 1 / kReach) return std::nullopt;

    cublasLtMatmulHeuristicResult_t needs{};
    const cublasStatus_t status = cublaslt().cublasLtMatmulAlgoCheck(handle_, operation_.get(), a_.get(), b_.get(),
                                                                     c_.get(), d_.get(), &algorithm, &needs);
    // That check sees neither the workspace nor any address.
    const bool holds = status == CUBLAS_STATUS_SUCCESS &&
                       std::cmp_less_equal(needs.workspaceSize, problem_.workspace_bytes) &&
                       is_aligned_for(algorithm, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES, problem_.a) &&
                       is_aligned_for(algorithm, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES, problem_.b) &&
                       is_aligned_for(algorithm, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES, problem_.c) &&
                       is_aligned_for(algorithm, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES, problem_.d);
    return holds ? std::optional(algorithm) : std::nullopt;
  }

  // Its answer of the plan's rank, or its last if it has fewer.
  cublasLtMatmulAlgo_t ask_heuristic(const std::string& name) const {
    constexpr int kMostAnswers = 32;
    std::array<cublasLtMatmulHeuristicResult_t, kMostAnswers> answers{};
    int found = 0;
    const cublasStatus_t status = cublaslt().cublasLtMatmulAlgoGetHeuristic(
        handle_, operation_.get(), a_.get(), b_.get(), c_.get(), d_.get(), describe_limits(problem_).get(),
        std::clamp(problem_.rank, 0, kMostAnswers - 1) + 1, answers.data(), &found);
    while (found > 0 && answers[found - 1].state != CUBLAS_STATUS_SUCCESS) --found;
    if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
      fail(
          "cuBLASLt has no algorithm for launch {}, whose result is {}[{}, {}, {}] ({}). Compile with --backends "
          "native.",
          in_quotes(name), name_of(problem_.d.dtype), problem_.batch, problem_.d.columns, problem_.d.rows,
          cublaslt().cublasLtGetStatusString(status));
    }
    return answers[found - 1].algo;
  }

  cublasLtHandle_t handle_;
  int capability_;
  Problem problem_;
  Descriptor<cublasLtMatmulDesc_t> operation_;
  Descriptor<cublasLtMatrixLayout_t> a_, b_, c_, d_;
  cublasLtMatmulAlgo_t algorithm_{};
};

namespace {

class GemmStep final : public Step {
 public:
  GemmStep(std::shared_ptr<Matmul> matmul, const Operands& operands)
      : matmul_(std::move(matmul)), operands_(operands) {}
  void launch(const Bindings& bindings, Stream stream) override { matmul_->launch(operands_, bindings, stream); }
  const Matmul& matmul() const { return *matmul_; }

 private:
  std::shared_ptr<Matmul> matmul_;
  Operands operands_;
};

}  // namespace

std::unique_ptr<Step> GemmPreparer::prepare(const std::string& name, const GemmCall& call) {
  const Evaluator evaluator{buffers_, symbols_};
  const Problem problem = evaluator.problem(call);
  if (problem.batch == 0 || problem.d.rows == 0 || problem.d.columns == 0) return nullptr;
  auto found = std::ranges::find(matmuls_, problem, &Matmul::problem);
  if (found == matmuls_.end()) {
    found = matmuls_.insert(found, std::make_shared<Matmul>(cublaslt_handle(context_), capability_, problem, name));
  }
  return std::make_unique<GemmStep>(*found, evaluator.operands(call));
}

GemmAlgorithm algorithm_of(const Step& step) { return dynamic_cast<const GemmStep&>(step).matmul().algorithm(); }

}  // namespace braze::cuda
