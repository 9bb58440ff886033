// A model made with no compiler: a hand-written plan whose launches each look their input up in a table.
#pragma once

#include "braze/runtime/model.h"
#include "braze/support/process.h"
#include "runtime/artifact_of.h"

namespace braze {

inline constexpr const char* kLookUp = R"(
extern "C" void braze_kernel(const long long* words, long long task, void*, const void*) {
  if ((words[0] | words[2]) % 16 != 0) __builtin_trap();
  const long long index = ((const long long*)words[0])[task];
  long long* fault = (long long*)words[3];
  if (index < 0 || index >= 5) fault[0] = 1, fault[1] = index;
  ((long long*)words[2])[task] = index < 0 || index >= 5 ? 0 : ((const long long*)words[1])[index];
})";

// y = (x + 3) % 5, by three steps of one
inline Plan look_up_plan(std::string image) {
  using Space = Buffer::Space;
  const Dim n = Dim::symbol("n");
  const TensorType type{DType::kI64, {n}};
  Bucket bucket{
      .buffers = {
          {Space::kInput, 0, type}, {.type = type}, {.type = type}, {Space::kOutput, 0, type}, {Space::kWeight}}};
  for (int i = 0; i < 3; ++i) {
    const KernelCall call{0, {BufferRef{i}, BufferRef{4}, BufferRef{i + 1}, FaultSlot{0}}, n};
    bucket.launches.push_back({.call = call, .reads = {i, 4}, .writes = {i + 1}});
  }
  return {.target = "cpu",
          .kernels = {{"look_up", std::move(image)}},
          .weights = {{"table", 40}},
          .entry_points = {{.inputs = {{"x", type}},
                            .outputs = {{"y", type}},
                            .symbols = {{"n"}},
                            .fault_sites = {{"node 'table'", 5, 0}},
                            .rows = n,
                            .buckets = {bucket}}}};
}

inline Tensor integers(const std::vector<int64_t>& values) {
  return Tensor::from_integers(DType::kI64, {std::ssize(values)}, values);
}

inline Model load_model() {
  const TemporaryFolder folder;
  write_file(folder / "kernel.cpp", kLookUp);
  std::vector<std::string> command{"c++", "-shared",           "-fPIC", "-nostdlib", folder / "kernel.cpp",
                                   "-o",  folder / "kernel.so"};
#ifdef __SANITIZE_THREAD__
  command.emplace_back("-fsanitize=thread");  // or two runs that shared an arena would go unseen
#endif
  const ProcessResult built = run_process(command);
  if (!built.succeeded) fail("{}", built.output);
  const auto table = [](int) { return integers({1, 2, 3, 4, 0}); };
  return Model(artifact_of(look_up_plan(read_file(folder / "kernel.so", "the kernel")), table));
}

}  // namespace braze
