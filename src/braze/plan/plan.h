// The Plan: all that the runtime needs to run a model, with sizes left as expressions of the symbols.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "braze/shape/shape.h"

namespace braze {

// Arena buffers and weights start on this boundary. Kernels may assume kBufferAlignment of every buffer: the runtime
// stages a caller's buffer that lacks it.
constexpr int64_t kArenaAlignment = 256;
constexpr int64_t kBufferAlignment = 16;

struct Port {
  std::string name;
  TensorType type;
  std::vector<std::string> axis_names;  // of an input: the symbol that the model gave each axis, or empty
};

struct Buffer {
  enum class Space : uint8_t { kInput, kOutput, kWeight, kArena, kState };
  Space space = Space::kArena;
  int index = 0;  // in EntryPoint::inputs, EntryPoint::outputs, Plan::weights or Plan::states; unused in the arena
  TensorType type;

  // Whether each run's caller gives its address.
  bool is_callers() const { return space == Space::kInput || space == Space::kOutput; }
};

// An address: `offset` bytes into an entry of Bucket::buffers.
struct BufferRef {
  int buffer = 0;
  Dim offset;
};

// The address of two int64s, zero until a kernel meets a bad index: it then writes 1 and that index.
struct FaultSlot {
  int site = 0;  // in EntryPoint::fault_sites
};

using Argument = std::variant<BufferRef, Dim, FaultSlot>;

// A tensor as TMA sees it. Axes go from the innermost out. What a box reads past the edges is zeros.
struct TensorMap {
  BufferRef data;
  DType dtype = DType::kF16;
  std::vector<Dim> extents;
  std::vector<Dim> strides;  // in elements, of each axis but the first
  std::vector<int> box;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128
  // Takes the place of box[1]. Filling in zeros is slower than reading, so a box should end where the rows do.
  std::optional<Dim> box_rows;
  // L2 fetches 256 bytes around each miss, for the next box along the row. With this, only what the box has.
  std::optional<bool> fetches_exactly;
};

// One of several pieces of work that share a launch. They take its blocks in turn, and may all run at once.
struct Member {
  Dim blocks;
  std::vector<int> reads;
  std::vector<int> writes;
};

// A generated kernel. Each argument is one 64-bit word, and the words are its first parameter, a struct by value. For
// the CPU's form see host_abi.h. With no blocks, nothing is launched.
struct KernelCall {
  int kernel = 0;  // in Plan::kernels
  std::vector<Argument> arguments;
  Dim blocks;                          // a one-dimensional grid; on the CPU, tasks
  int threads = 1;                     // to a block
  Dim scratch_bytes;                   // dynamic shared memory for a block; on the CPU, memory for a task
  std::vector<TensorMap> tensor_maps;  // if there are any, an array of them is the second parameter
  int cluster = 1;                     // blocks to a cluster
  // The kernel loops over its work, so only as many blocks are launched as the GPU holds at once.
  bool is_persistent = false;
  // With programmatic dependent launch, it may start before the launch before it ends. Until it has waited for that, it
  // writes nothing, and reads only what no launch under way can be writing: see plan/verify.cpp.
  bool uses_pdl = false;
  std::vector<int> early_reads;  // the buffers that it reads before it waits
  std::vector<Member> members;   // none if it is all one piece of work
  // Whether it lets the next launch start only once it has waited. That one then finds all before this one ended.
  std::optional<bool> signals_late;
};

// A C function in an embedded host library, which launches GPU work that needs host code, as CUTLASS's does. See
// host_abi.h for its form. With no work, it isn't called.
struct LibraryCall {
  int kernel = 0;  // in Plan::kernels
  std::vector<Argument> arguments;
  Dim work;
  bool uses_pdl = false;  // as a KernelCall does. It reads nothing before it waits
};

// Strides are in elements.
struct MatrixRef {
  BufferRef data;
  bool column_major = false;
  Dim leading_stride;
  Dim batch_stride;
};

// Which of cuBLASLt's algorithms to use.
struct GemmAlgorithm {
  int rank = 0;  // among the heuristic's answers, if none is stored
  // One that was measured: a cublasLtMatmulAlgo_t, which holds for one version of the library, and the size of the
  // result that it was timed on.
  std::vector<int64_t> words;
  int64_t library_version = 0;
};

// cuBLASLt: result[M, N] = activation(alpha * left[M, K] right[K, N] + residual + bias[N]), accumulated in f32 (in f64
// for f64), and never in TF32. The result and the residual are row-major. K is 0 only when the result is empty, and
// then nothing is launched.
struct GemmCall {
  enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };
  DType operand_type = DType::kF16;
  DType result_type = DType::kF16;  // of the bias and the residual too
  Dim batch, m, n, k;
  MatrixRef left, right, result;
  std::optional<MatrixRef> residual;
  std::optional<BufferRef> bias;
  double alpha = 1;
  Activation activation = Activation::kNone;
  int workspace = 0;  // in Bucket::buffers
  GemmAlgorithm algorithm;
  // Both or neither, of E4M3 operands: f32[M] and f32[N], which multiply the product.
  std::optional<BufferRef> row_scales, column_scales;

  std::vector<int> buffers_read() const {
    std::vector<int> buffers{left.data.buffer, right.data.buffer};
    for (const std::optional<BufferRef>& vector : {bias, row_scales, column_scales}) {
      if (vector) buffers.push_back(vector->buffer);
    }
    if (residual) buffers.push_back(residual->data.buffer);
    return buffers;
  }
};

// A way to run a launch's region that was weighed against the others.
struct CandidateSummary {
  enum class Outcome : uint8_t { kEstimated, kMeasured, kDropped };
  std::string name;
  std::string backend;
  double microseconds = 0;
  Outcome outcome = Outcome::kEstimated;
  std::string note;  // why it was dropped
};

struct Launch {
  std::string name;
  std::string backend;
  std::vector<int> nodes;  // in Plan::source_nodes
  std::variant<KernelCall, GemmCall, LibraryCall> call;
  // Every buffer that it touches, for liveness. A workspace is written.
  std::vector<int> reads;
  std::vector<int> writes;
  // The work that it must do at the least.
  Dim flops;
  Dim bytes;
  // Why this kernel, in a sentence, and the candidates, best first. Only a region's first launch has them.
  std::string reason;
  std::vector<CandidateSummary> candidates;
  // Whether it does a matmul's or attention's products, and doesn't just help a launch that does. The first release
  // didn't store it.
  std::optional<bool> is_product;
};

// Where a call names its kernel, or null if it has none.
template <class Call>
auto* kernel_of(Call& call) {
  auto* generated = std::get_if<KernelCall>(&call);
  auto* library = std::get_if<LibraryCall>(&call);
  return generated != nullptr ? &generated->kernel : library != nullptr ? &library->kernel : nullptr;
}

// Likewise, where it says whether it uses PDL.
template <class Call>
auto* pdl_of(Call& call) {
  auto* generated = std::get_if<KernelCall>(&call);
  auto* library = std::get_if<LibraryCall>(&call);
  return generated != nullptr ? &generated->uses_pdl : library != nullptr ? &library->uses_pdl : nullptr;
}

// Whether the launch after `launch` finds `buffer` whole as soon as it starts.
inline bool settles(const Launch& launch, int buffer) {
  const auto* call = std::get_if<KernelCall>(&launch.call);
  return call != nullptr && call->signals_late.value_or(false) && call->blocks.bounds().min > 0 &&
         std::ranges::count(launch.writes, buffer) == 0;
}

// The launches for the shapes whose EntryPoint::rows is above the previous bucket's limit and at most this one's.
struct Bucket {
  std::optional<int64_t> max_rows;  // none in the last bucket
  SymbolValues typical;             // the shape that its kernels were chosen for
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
};

// A place where a kernel reads an index from the user's data.
struct FaultSite {
  std::string what;  // "node '/embeddings/Gather' (Gather)"
  Dim extent;        // of the axis that is indexed
  int input = -1;    // the input that the index comes from, if there is just one
};

struct EntryPoint {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;  // each has its own buffer, even if two have one name and value
  // Each that isn't pinned is the whole extent of some axis of an input. Other axes may be expressions of them.
  std::vector<SymbolInfo> symbols;
  std::vector<ShapeCheck> checks;
  std::vector<FaultSite> fault_sites;
  Dim rows;  // picks the bucket
  std::vector<Bucket> buckets;
};

// The entry of a shared library, and of a cubin in the first release's files.
constexpr const char* kKernelEntry = "braze_kernel";

// A cubin, or a shared library: a CPU kernel, or a LibraryCall's.
struct Kernel {
  std::string name;
  std::string image;
  std::string symbol = kKernelEntry;
};

struct Weight {
  std::string name;
  int64_t bytes = 0;
};

// A tensor that launches update in place, and that lasts from run to run and from one entry point to another: a layer's
// keys and values, or the snapshots of its recurrence. Its first axis is the pages, and may be a symbol. The others are
// fixed. A run touches only the pages that it names, so whoever uses only the first few need allocate no more.
struct State {
  std::string name;
  TensorType type;
  std::optional<int64_t> window;  // the tokens that a query sees, its own included, if not all
};

struct Attachment {
  std::string name;  // "tokenizer.json"
  std::string contents;
};

// What generating text needs to know. language_model.h has the entry points that such a plan has.
struct LanguageModel {
  std::string architecture;  // as config.json has it
  int64_t vocabulary = 0;
  int64_t max_context = 0;  // these two are the defaults for loading it. In format 1 they are the limits too
  int64_t max_sequences = 0;
  std::vector<int64_t> stop_ids;
  std::vector<Attachment> files;  // the tokenizer's, and generation_config.json
  // Format 1 has neither.
  std::optional<int64_t> context_limit;    // that the model was made for
  std::optional<int64_t> usual_sequences;  // that reports size its memory for: --max-sequences if it was given, else 1
  // A longer sequence is computed otherwise from its first token on, as with LongRoPE.
  std::optional<int64_t> short_context;
  // The widest of its layers' sliding windows. Those layers' pages are in `window_table`, and are freed behind it.
  std::optional<int64_t> window;
};

// What embedding or reranking texts needs to know. Its entry point takes a ragged batch: docs/internals/runtime.md.
struct TextEncoder {
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t max_tokens = 0;         // in a text
  std::vector<Attachment> files;  // the tokenizer's, and sentence-transformers' settings
};

// What the machine that runs the artifact must have.
struct Requirements {
  int driver_version = 0;              // as CUDA numbers it: 13000 for 13.0. 0 for the CPU
  std::vector<std::string> libraries;  // kCublasLtLibrary, kOpenBlasLibrary
  std::string machine;                 // the processor that embedded host code is for, as `uname -m` has it
};
constexpr const char* kCublasLtLibrary = "libcublasLt.so.13";
constexpr const char* kOpenBlasLibrary = "libopenblas.so.0";

struct Plan {
  std::string target;     // a Target's name
  std::string precision;  // as --precision had it
  Requirements requirements;
  std::vector<std::string> source_nodes;
  std::vector<Kernel> kernels;
  std::vector<Weight> weights;
  std::vector<EntryPoint> entry_points;  // an ONNX model has one, "main"
  std::vector<State> states;
  std::optional<LanguageModel> language_model;
  std::optional<TextEncoder> text_encoder;
};

}  // namespace braze
