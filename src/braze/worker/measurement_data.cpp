#include "braze/worker/measurement_data.h"

#include <algorithm>
#include <cstring>

#include "braze/plan/arena.h"
#include "braze/support/arithmetic.h"
#include "braze/support/free_memory.h"
#include "braze/support/text.h"
#include "braze/worker/comparison.h"
#include "braze/worker/patterns.h"

namespace braze::worker {
namespace {

using enum Buffer::Space;
using enum Queue::Direction;

constexpr int64_t kColdBytes = 200'000'000;  // four times an H100's L2
constexpr int64_t kMostCopies = 64;
// A launch finds in L2 what the one before it wrote, unless that is so large that most has been pushed out again.
constexpr int64_t kMostWarmBytes = 12'000'000;
// After each output, to catch a write past its end.
constexpr int64_t kGuardBytes = 4096;
constexpr std::byte kPoison{0xFF};

int64_t padded_size(const Buffer& buffer) { return round_up(byte_size(buffer.type, {}), kArenaAlignment); }

}  // namespace

Workbench::Workbench(Device& processor)
    : device(processor),
      expected_piece(device.allocate_shared(kPieceBytes)),
      actual_piece(device.allocate_shared(kPieceBytes)),
      queue(device.make_queue()) {}

void Workbench::run(const Queue::Work& work) const {
  queue->submit(queue->own_stream(), work);
  queue->synchronize();
}

bool MeasurementData::Operand::is_cold() const {
  return is(kWeight) || is(kState) || (is(kInput) && bytes > kMostWarmBytes);
}

MeasurementData::MeasurementData(const Workbench& bench, const MeasureRequest& request)
    : bench_(bench),
      quantized_(request.quantized),
      integers_(request.integers),
      tolerance_(tolerance_of(request.precision, request.quantized.has_value())) {
  int64_t cold_bytes = 0;
  int64_t other_bytes = 0;
  for (const Buffer& buffer : bucket_of(request.plans.front()).buffers) {
    if (buffer.space == kArena) continue;
    const int64_t guard = buffer.space == kOutput ? kGuardBytes : 0;
    operands_.push_back({buffer, byte_size(buffer.type, {}), padded_size(buffer) + guard});
    (operands_.back().is_cold() ? cold_bytes : other_bytes) += operands_.back().bytes;
    has_float_inputs_ |= buffer.space != kOutput && is_float(buffer.type.dtype);
  }
  if (cold_bytes > 0) {
    copies_ = static_cast<int>(std::clamp<int64_t>((kColdBytes - other_bytes) / cold_bytes + 1, 2, kMostCopies));
  }
  for (const Plan& plan : request.plans) {
    int64_t bytes = 0;
    for (const Buffer& buffer : bucket_of(plan).buffers) bytes += buffer.space == kArena ? padded_size(buffer) : 0;
    workspace_bytes_ = std::max(workspace_bytes_, bytes);
  }
  const std::vector<FaultSite>& sites = request.plans.front().entry_points.front().fault_sites;
  for (const FaultSite& site : sites) index_limit_ = std::min(index_limit_.value_or(INT64_MAX), site.extent.value());

  // The host promises memory that it lacks, and kills whoever touches it.
  int64_t total = workspace_bytes_;
  for (const Operand& operand : operands_) total = checked_add(total, allocated_bytes(operand));
  if (!bench.device.is_gpu() && total > free_memory_bytes()) fail("out of memory: {} is needed", format_bytes(total));
  for (Operand& operand : operands_) operand.memory = bench.device.allocate(allocated_bytes(operand), "the operands");
  workspace_ = bench.device.allocate(workspace_bytes_, "the workspace");
  faults_ = bench.device.allocate_shared(std::ssize(sites) * int64_t{sizeof(Fault)});
  fill_inputs();
}

int64_t MeasurementData::allocated_bytes(const Operand& operand) const {
  return checked_multiply(operand.stride, operand.is_cold() ? copies_ : operand.is(kOutput) ? 2 : 1);
}

Bindings MeasurementData::bind(const Bucket& bucket, int copy) {
  addresses_.clear();
  for (const Operand& operand : operands_) {
    addresses_.push_back(operand.memory.get() + (operand.is_cold() ? copy * operand.stride : 0));
  }
  std::byte* next = workspace_.get();
  for (const Buffer& workspace : std::span(bucket.buffers).subspan(operands_.size())) {
    addresses_.push_back(next);
    next += padded_size(workspace);
  }
  return {addresses_, reinterpret_cast<Fault*>(faults_.get())};
}

// The device doubles what it has, so a large buffer costs the host no more than a small one.
void MeasurementData::repeat(std::byte* start, int64_t filled, int64_t bytes, Stream stream) const {
  for (; filled > 0 && filled < bytes; filled *= 2) {
    bench_.queue->copy(start + filled, start, std::min(filled, bytes - filled), kWithinDevice, stream);
  }
}

void MeasurementData::tile(std::span<const std::byte> pattern, std::byte* to, int64_t bytes, Stream stream) const {
  const int64_t first = std::min(std::ssize(pattern), bytes);
  bench_.queue->copy(to, pattern.data(), first, kToDevice, stream);
  repeat(to, first, bytes, stream);
}

Tensor MeasurementData::pattern_for(int operand) const {
  const Buffer& buffer = operands_[operand].buffer;
  if (const auto given = integers_.find(operand); given != integers_.end())
    return Tensor::from_integers(buffer.type.dtype, {std::ssize(given->second)}, given->second);
  std::optional<Tensor> pattern = quantized_ ? quantized_pattern(buffer, operand, *quantized_) : std::nullopt;
  return pattern ? std::move(*pattern) : random_pattern(buffer, index_limit_, operand);
}

void MeasurementData::fill_inputs() {
  for (int i = 0; i < std::ssize(operands_); ++i) {
    const Operand& operand = operands_[i];
    if (operand.is(kOutput)) continue;
    const Tensor pattern = pattern_for(i);
    bench_.run([&](Stream stream) {
      tile(pattern.bytes(), operand.memory.get(), operand.stride, stream);
      repeat(operand.memory.get(), operand.stride, allocated_bytes(operand), stream);
    });
  }
}

void MeasurementData::poison() {
  static const std::vector<std::byte> pattern(1 << 16, kPoison);
  bench_.run([&](Stream stream) {
    for (const Operand& operand : operands_) {
      if (operand.is(kOutput)) tile(pattern, operand.memory.get(), operand.stride, stream);
    }
    tile(pattern, workspace_.get(), workspace_bytes_, stream);
  });
}

void MeasurementData::keep_as_expected() {
  bench_.run([&](Stream stream) {
    for (const Operand& operand : operands_) {
      if (operand.is(kOutput)) repeat(operand.memory.get(), operand.stride, 2 * operand.stride, stream);
    }
  });
}

std::optional<std::string> MeasurementData::find_flaw() const {
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (!operands_[i].is(kOutput)) continue;
    if (const auto flaw = find_flaw(operands_[i])) return fmt::format("in buffer {}, {}", i, *flaw);
  }
  return std::nullopt;
}

std::optional<std::string> MeasurementData::find_flaw(const Operand& output) const {
  std::byte* const actual = bench_.actual_piece.get();
  std::byte* const expected = bench_.expected_piece.get();
  const auto fetch = [&](int64_t offset, int64_t bytes) {
    bench_.run([&](Stream stream) {
      bench_.queue->copy(actual, output.memory.get() + offset, bytes, kToHost, stream);
      bench_.queue->copy(expected, output.memory.get() + output.stride + offset, bytes, kToHost, stream);
    });
  };
  fetch(output.bytes, kGuardBytes);
  if (std::memcmp(actual, expected, kGuardBytes) != 0) return "it writes past the end";

  const DType dtype = output.buffer.type.dtype;
  const int64_t count = output.bytes / size_of(dtype);
  const int64_t pieces = ceil_divide(output.bytes, Workbench::kPieceBytes);
  Differences differences;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t first = count * piece / pieces;
    const int64_t size = count * (piece + 1) / pieces - first;
    fetch(first * size_of(dtype), size * size_of(dtype));
    differences.add(compare(dtype, expected, actual, size, tolerance_), first);
  }
  // A float that is rounded another way may cross a threshold, and change an integer or a bool that comes of it.
  const int64_t allowed = !is_float(dtype) && has_float_inputs_ ? count / 100 : 0;
  if (differences.count <= allowed) return std::nullopt;
  return fmt::format("{} of {} elements differ from the reference's: number {} is {:.6g}, not {:.6g}",
                     differences.count, count, differences.first, differences.actual, differences.expected);
}

}  // namespace braze::worker
