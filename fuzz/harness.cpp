#include "harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "braze/support/error.h"

namespace braze::fuzz {

void may_refuse(const std::function<void()>& work) {
  try {
    work();
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {
    return;
  }
}

std::string as_file(std::string_view contents) {
  static const int descriptor = memfd_create("input", MFD_CLOEXEC);
  BRAZE_ASSERT(ftruncate(descriptor, std::ssize(contents)) == 0);
  BRAZE_ASSERT(pwrite(descriptor, contents.data(), contents.size(), 0) == std::ssize(contents));
  return fmt::format("/proc/self/fd/{}", descriptor);
}

int64_t edge_number(uint32_t choice) {
  constexpr auto kEdges =
      std::to_array<int64_t>({64, 65, 255, 256, 65536, INT32_MAX, int64_t{1} << 31, int64_t{1} << 32, int64_t{1} << 47,
                              int64_t{1} << 62, INT64_MAX - 1, INT64_MAX, INT32_MIN, INT64_MIN + 1, INT64_MIN});
  constexpr uint32_t kSmall = 13;
  return choice % 2 == 0 ? kEdges[choice / 2 % kEdges.size()] : int64_t{choice / 2 % kSmall} - 4;
}

std::string with_a_number_changed(std::string text, uint32_t seed) {
  constexpr std::string_view kDigits = "-0123456789";
  std::minstd_rand random(seed);
  if (text.empty() || random() % 2 == 0) return text;
  const size_t inside = text.find_first_of(kDigits, random() % text.size());
  if (inside == std::string::npos) return text;
  const size_t start = text.find_last_not_of(kDigits, inside) + 1;
  return text.replace(start, text.find_first_not_of(kDigits, inside) - start, std::to_string(edge_number(random())));
}

}  // namespace braze::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  braze::fuzz::parse({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const std::string before(data, data + size);
  const std::string after = braze::fuzz::mutate(before, seed);
  if (after == before || after.size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  std::ranges::copy(after, data);
  return after.size();
}
