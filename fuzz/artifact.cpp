// An input is a whole artifact, or else a plan's JSON, a zero byte and the weights, which are laid out as one here.
// Either way the checksums are recomputed, so that mutations get past them. plan/artifact.cpp has the offsets.
#include "braze/plan/artifact.h"

#include <cstring>

#include "braze/plan/inspect.h"
#include "braze/plan/serialize.h"
#include "braze/support/arithmetic.h"
#include "braze/support/checksum.h"
#include "harness.h"

namespace braze::fuzz {
namespace {

constexpr std::string_view kMagic = "\211BRAZE\r\n";
constexpr size_t kHeaderBytes = 64;
constexpr size_t kKernelBytes = 256;
constexpr int64_t kPageBytes = 4096;

enum Field : uint8_t {
  kVersion = 8,
  kHeaderChecksum = 12,
  kFileBytes = 16,
  kMetadataBytes = 24,
  kKernelSectionBytes = 32,
  kWeightsOffset = 40,
  kPlanChecksum = 48,
  kWeightsChecksum = 52,
};

template <class T>
void put(std::string& file, Field field, T value) {
  std::memcpy(&file[field], &value, sizeof value);
}

std::string laid_out(std::string_view input) {
  const std::string_view metadata = input.substr(0, input.find('\0'));
  std::string file(kMagic);
  file.resize(kHeaderBytes);
  file += metadata;
  file.resize(round_up(static_cast<int64_t>(file.size() + kKernelBytes), kPageBytes));
  put(file, kVersion, uint32_t{1});
  put(file, kMetadataBytes, metadata.size());
  put(file, kKernelSectionBytes, kKernelBytes);
  put(file, kWeightsOffset, file.size());
  file += input.substr(std::min(input.size(), metadata.size() + 1));
  put(file, kFileBytes, file.size());
  return file;
}

std::string with_checksums(std::string file) {
  if (file.size() < kHeaderBytes) return file;
  size_t weights = 0;
  std::memcpy(&weights, &file[kWeightsOffset], sizeof weights);
  weights = std::clamp(weights, kHeaderBytes, file.size());
  put(file, kPlanChecksum, crc32c(bytes_of(file).first(weights).subspan(kHeaderBytes)));
  put(file, kWeightsChecksum, crc32c(bytes_of(file).subspan(weights)));
  put(file, kHeaderChecksum, uint32_t{0});
  put(file, kHeaderChecksum, crc32c(bytes_of(file).first(kHeaderBytes)));
  return file;
}

}  // namespace

void parse(std::string_view input) {
  const std::string path = as_file(with_checksums(input.starts_with(kMagic) ? std::string(input) : laid_out(input)));
  may_refuse([&] {
    const auto artifact = Artifact::open(path);
    serialize(artifact->plan());
    inspect_as_text(artifact->plan());
    inspect_as_json(artifact->plan());
  });
}

std::string mutate(std::string input, uint32_t seed) { return with_a_number_changed(std::move(input), seed); }

}  // namespace braze::fuzz
