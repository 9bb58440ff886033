#include "braze/plan/artifact.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include "braze/plan/serialize.h"
#include "braze/plan/validate.h"
#include "braze/support/arithmetic.h"
#include "braze/support/checksum.h"
#include "braze/support/limits.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr std::array<char, 8> kMagic{'\x89', 'B', 'R', 'A', 'Z', 'E', '\r', '\n'};
constexpr uint32_t kFormatVersion = 1;
constexpr int64_t kPageBytes = 4096;
// Long files are read in pieces, each released after use, so that they never count as resident all at once.
constexpr int64_t kPieceBytes = int64_t{16} << 20;

// Every version keeps the first three fields and the size, so that a newer file can be told from a damaged one.
struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kFormatVersion;
  uint32_t checksum = 0;  // of the header, with this field zero
  int64_t file_bytes = 0;
  int64_t metadata_bytes = 0;
  int64_t kernel_bytes = 0;
  int64_t weights_offset = 0;
  uint32_t plan_checksum = 0;  // from the header's end to the weights
  uint32_t weights_checksum = 0;
  uint64_t reserved = 0;
};
constexpr int64_t kHeaderBytes = 64;
static_assert(sizeof(Header) == kHeaderBytes && std::endian::native == std::endian::little);

uint32_t checksum_of(Header header) {
  header.checksum = 0;
  return crc32c(std::as_bytes(std::span(&header, 1)));
}

// Where each weight starts in the block, then the block's size.
std::vector<int64_t> weight_offsets(const Plan& plan) {
  std::vector<int64_t> offsets{0};
  for (const Weight& weight : plan.weights) {
    const int64_t end = checked_add(checked_add(offsets.back(), weight.bytes), kArenaAlignment - 1);
    offsets.push_back(end / kArenaAlignment * kArenaAlignment);
  }
  return offsets;
}

std::span<const std::byte> piece_of(std::span<const std::byte> bytes, int64_t piece) {
  bytes = bytes.subspan(piece * kPieceBytes);
  return bytes.first(std::min(std::ssize(bytes), kPieceBytes));
}

uint32_t checksum_of(const MappedFile& file, std::span<const std::byte> part) {
  std::vector<uint32_t> pieces(ceil_divide(std::ssize(part), kPieceBytes));
  parallel_for(std::ssize(pieces), core_count(), [&](int64_t i) {
    pieces[i] = crc32c(piece_of(part, i));
    file.release(piece_of(part, i));
  });
  uint32_t whole = 0;
  for (int64_t i = 0; i < std::ssize(pieces); ++i) whole = crc32c_join(whole, pieces[i], std::ssize(piece_of(part, i)));
  return whole;
}

[[noreturn]] void refuse(const std::string& path, std::string_view state, std::string_view cause) {
  fail("the artifact {} is {}: {}. Copy it again, or compile the model again.", in_quotes(path), state, cause);
}

Header read_header(const MappedFile& file, const std::string& path) {
  const int64_t size = std::ssize(file.bytes());
  if (!std::string_view(kMagic.data(), kMagic.size()).starts_with(file.text().substr(0, kMagic.size()))) {
    fail("{} is not a Braze artifact. Make one with `braze compile MODEL -o OUT.braze`.", in_quotes(path));
  }
  if (size < kHeaderBytes) refuse(path, "truncated", fmt::format("it has only {} bytes", size));
  Header header;
  std::memcpy(&header, file.bytes().data(), sizeof header);
  if (header.checksum != checksum_of(header)) refuse(path, "damaged", "its header fails its checksum");
  if (header.version != kFormatVersion) {
    fail("the artifact {} has format version {}, and Braze {} reads version {}. {}ompile the model again.",
         in_quotes(path), header.version, BRAZE_VERSION, kFormatVersion,
         header.version > kFormatVersion ? "Upgrade Braze, or c" : "C");
  }
  if (size != header.file_bytes) {
    refuse(path, size < header.file_bytes ? "truncated" : "damaged",
           fmt::format("it has {} bytes, and should have {}", size, header.file_bytes));
  }
  const auto fits = [&](int64_t bytes) { return bytes >= 0 && bytes <= size; };
  if (!fits(header.metadata_bytes) || !fits(header.kernel_bytes) || !fits(header.weights_offset) ||
      header.weights_offset != round_up(kHeaderBytes + header.metadata_bytes + header.kernel_bytes, kPageBytes)) {
    refuse(path, "damaged", "its sections don't fit in it");
  }
  return header;
}

}  // namespace

int64_t write_artifact(AtomicFile& file, const Plan& plan, const std::function<Tensor(int)>& load_weight, int threads,
                       const Reporter& reporter) {
  if (const auto flaw = find_flaw(plan)) internal_error("the plan is malformed: {}", *flaw);
  const SerializedPlan serialized = serialize(plan);
  const std::vector<int64_t> offsets = weight_offsets(plan);

  Header header;
  header.metadata_bytes = std::ssize(serialized.metadata);
  header.kernel_bytes = std::ssize(serialized.kernels);
  header.weights_offset = round_up(kHeaderBytes + header.metadata_bytes + header.kernel_bytes, kPageBytes);
  header.file_bytes = checked_add(header.weights_offset, offsets.back());
  if (header.file_bytes > limits::kFileBytes || header.metadata_bytes > limits::kTextBytes) {
    unsupported("the artifact would have {}, with a plan of {}, and the limits are {} and {}. Split the model.",
                format_bytes(header.file_bytes), format_bytes(header.metadata_bytes), format_bytes(limits::kFileBytes),
                format_bytes(limits::kTextBytes));
  }

  // Writes `bytes`, then zeros up to `end`, and returns the checksum of it all.
  const auto write_padded = [&](int64_t start, int64_t end, std::span<const std::byte> bytes) {
    const std::vector<std::byte> padding(end - start - std::ssize(bytes));
    file.write_at(start, bytes);
    file.write_at(start + std::ssize(bytes), padding);
    return crc32c(padding, crc32c(bytes));
  };
  header.plan_checksum =
      write_padded(kHeaderBytes, header.weights_offset, bytes_of(serialized.metadata + serialized.kernels));

  const int64_t count = std::ssize(plan.weights);
  std::vector<uint32_t> checksums(count);
  std::mutex mutex;
  int64_t written = 0;
  parallel_for(count, threads, [&](int64_t i) {
    const Tensor weight = load_weight(static_cast<int>(i));
    BRAZE_ASSERT(weight.byte_size() == plan.weights[i].bytes);
    checksums[i] =
        write_padded(header.weights_offset + offsets[i], header.weights_offset + offsets[i + 1], weight.bytes());
    const std::lock_guard lock(mutex);
    reporter.progress("writing weights", ++written, count);
  });
  for (int64_t i = 0; i < count; ++i) {
    header.weights_checksum = crc32c_join(header.weights_checksum, checksums[i], offsets[i + 1] - offsets[i]);
  }

  header.checksum = checksum_of(header);
  file.write_at(0, std::as_bytes(std::span(&header, 1)));
  file.commit();
  return header.file_bytes;
}

std::shared_ptr<const Artifact> Artifact::open(const std::string& path) {
  Artifact artifact;
  artifact.file_ = MappedFile::open(path, "the artifact");
  const MappedFile& file = *artifact.file_;
  const Header header = read_header(file, path);

  if (checksum_of(file, file.bytes().first(header.weights_offset).subspan(kHeaderBytes)) != header.plan_checksum) {
    refuse(path, "damaged", "its plan and kernels fail their checksum");
  }
  artifact.weights_ = file.bytes().subspan(header.weights_offset);
  if (checksum_of(file, artifact.weights_) != header.weights_checksum) {
    refuse(path, "damaged", "its weights fail their checksum");
  }

  try {
    artifact.plan_ = deserialize(file.text().substr(kHeaderBytes, header.metadata_bytes),
                                 file.text().substr(kHeaderBytes + header.metadata_bytes, header.kernel_bytes));
    if (const auto flaw = find_flaw(artifact.plan_)) fail("{}", *flaw);
    artifact.weight_offsets_ = weight_offsets(artifact.plan_);
    if (artifact.weight_offsets_.back() != std::ssize(artifact.weights_)) fail("its weights have the wrong size");
  } catch (const Error& error) {
    fail("Braze {} can't read the artifact {}: {}. Compile the model again with this version.", BRAZE_VERSION,
         in_quotes(path), error.what());
  }
  return std::make_shared<const Artifact>(std::move(artifact));
}

void Artifact::save(const std::string& path) const {
  AtomicFile copy(path);
  for (int64_t i = 0; i * kPieceBytes < file_bytes(); ++i) {
    copy.write_at(i * kPieceBytes, piece_of(file_->bytes(), i));
    file_->release(piece_of(file_->bytes(), i));
  }
  copy.commit();
}

}  // namespace braze
