#include <gtest/gtest.h>

#include <array>

#include "braze/runtime/device.h"
#include "braze/runtime/gpu.h"
#include "braze/support/target.h"
#include "support/fails_with.h"
#include "support/skip_gpu_test.h"

namespace braze {
namespace {

class Reservations : public testing::TestWithParam<bool> {};

TEST_P(Reservations, KeepTheirAddressAndContentsAsTheyGrowAndShrink) {
  constexpr int64_t kPart = 4 << 20;
  std::string why_not;
  const std::optional<GpuInfo> gpu = GetParam() ? find_gpu(0, why_not) : std::nullopt;
  const Target* target = gpu ? best_target_for(gpu->compute_capability) : GetParam() ? nullptr : &target_named("cpu");
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
  Device& device = Device::for_plan({.target = std::string(target->name)}, 0);
  const std::unique_ptr<Reservation> memory = device.reserve(3 * kPart, "the test");
  const std::unique_ptr<Queue> queue = device.make_queue();
  std::byte* const start = memory->get();

  // Each lies across the join of two parts.
  const auto write = [&](int64_t join, std::array<int64_t, 2> values) {
    queue->upload(start + join * kPart - sizeof(int64_t), std::as_bytes(std::span(values)));
  };
  const auto read = [&](int64_t join) {
    std::array<int64_t, 2> values{};
    queue->submit(queue->own_stream(), [&](Stream stream) {
      queue->copy(values.data(), start + join * kPart - sizeof(int64_t), sizeof values, Queue::Direction::kToHost,
                  stream);
    });
    queue->synchronize();
    return values;
  };
  memory->grow(kPart);
  memory->grow(kPart + 8);
  write(1, {1, 2});
  for (int64_t round = 0; round < 2; ++round) {
    memory->grow(2 * kPart);
    memory->grow(3 * kPart);
    write(2, {3, round});
    EXPECT_EQ(read(2), (std::array<int64_t, 2>{3, round}));
    memory->shrink(kPart + 8);
    EXPECT_EQ(read(1), (std::array<int64_t, 2>{1, 2}));
  }
  EXPECT_EQ(memory->get(), start);
  EXPECT_TRUE(fails_with([&] { memory->grow(device.memory().total); }, {"out of memory", "the test"}));
}

INSTANTIATE_TEST_SUITE_P(On, Reservations, testing::Bool(), [](const auto& on) { return on.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace braze
