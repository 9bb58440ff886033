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
#include "braze/support/output_guard.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr int64_t kPageBytes = 4096;
// Files are read in pieces that a processor's cache holds, so that none is ever in memory all at once.
constexpr int64_t kPieceBytes = int64_t{2} << 20;
constexpr int64_t kSmallFileBytes = int64_t{16} << 20;
constexpr int kMostReaders = 16;

// Every version keeps the first three fields and the size, so that a newer file can be told from a damaged one.
struct Header {
  std::array<char, 8> magic{};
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

// Calls `task` for 0 to count - 1, with room for a piece. Each thread keeps its room: new pages cost more than reading.
void for_each_piece(int64_t count, const std::function<void(int64_t, std::byte*)>& task) {
  const int threads = static_cast<int>(std::min<int64_t>({core_count(), kMostReaders, count}));
  parallel_for(threads, threads, [&](int64_t thread) {
    Tensor room(DType::kU8, {kPieceBytes});
    for (int64_t i = count * thread / threads; i < count * (thread + 1) / threads; ++i) task(i, room.mutable_data());
  });
}

[[noreturn]] void refuse(const std::string& path, std::string_view state, std::string_view cause) {
  fail("the artifact {} is {}: {}. Copy it again, or compile the model again.", in_quotes(path), state, cause);
}

Header parse_header(std::string_view start, int64_t size, const std::string& path) {
  if (!kArtifactMagic.starts_with(start.substr(0, kArtifactMagic.size()))) {
    fail("{} is not a Braze artifact. Make one with `braze compile MODEL -o OUT.braze`.", in_quotes(path));
  }
  if (size < kHeaderBytes) refuse(path, "truncated", fmt::format("it has only {} bytes", size));
  Header header;
  std::memcpy(&header, start.data(), sizeof header);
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
  std::ranges::copy(kArtifactMagic, header.magic.begin());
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
  return header.file_bytes;
}

std::shared_ptr<const Artifact> Artifact::open(const std::string& path) {
  Artifact artifact;
  artifact.file_ = std::make_unique<ReadableFile>(path, "the artifact");
  const ReadableFile& file = *artifact.file_;
  const std::string start = file.text_at(0, std::min(file.size(), kHeaderBytes));
  const Header header = parse_header(start, file.size(), path);
  artifact.pieces_.push_back({0, kHeaderBytes, crc32c(bytes_of(start))});
  if (artifact.add_pieces(header.weights_offset) != header.plan_checksum) {
    refuse(path, "damaged", "its plan and kernels fail their checksum");
  }
  if (artifact.add_pieces(header.file_bytes) != header.weights_checksum) {
    refuse(path, "damaged", "its weights fail their checksum");
  }

  const bool is_small = header.file_bytes <= kSmallFileBytes;
  std::string contents(is_small ? header.file_bytes : header.weights_offset, '\0');
  artifact.read(0, std::ssize(contents), [&](int64_t offset, std::span<const std::byte> piece) {
    std::memcpy(&contents[offset], piece.data(), piece.size());
  });
  try {
    const std::string_view sections = std::string_view(contents).substr(kHeaderBytes);
    artifact.plan_ = deserialize(sections.substr(0, header.metadata_bytes),
                                 sections.substr(header.metadata_bytes, header.kernel_bytes));
    if (const auto flaw = find_flaw(artifact.plan_)) fail("{}", *flaw);
    artifact.weight_offsets_ = weight_offsets(artifact.plan_);
    if (artifact.weight_block_bytes() != header.file_bytes - header.weights_offset)
      fail("its weights have the wrong size");
  } catch (const Error& error) {
    fail("Braze {} can't read the artifact {}: {}. Compile the model again with this version.", BRAZE_VERSION,
         in_quotes(path), error.what());
  }
  if (is_small) {
    artifact.contents_ = std::move(contents);
    artifact.file_.reset();
  }
  return std::make_shared<const Artifact>(std::move(artifact));
}

uint32_t Artifact::add_pieces(int64_t end) {
  const size_t known = pieces_.size();
  while (file_bytes() < end) pieces_.push_back({file_bytes(), std::min(file_bytes() + kPieceBytes, end)});
  const std::span added = std::span(pieces_).subspan(known);
  for_each_piece(std::ssize(added), [&](int64_t i, std::byte* room) {
    const std::span bytes(room, room + (added[i].end - added[i].start));
    file_->read_at(added[i].start, bytes);
    added[i].checksum = crc32c(bytes);
  });
  uint32_t whole = 0;
  for (const Piece& piece : added) whole = crc32c_join(whole, piece.checksum, piece.end - piece.start);
  return whole;
}

void Artifact::read(int64_t start, int64_t bytes, const Sink& sink) const {
  if (bytes == 0) return;
  if (!file_) return sink(0, bytes_of(contents_).subspan(start, bytes));
  const std::span pieces(std::ranges::upper_bound(pieces_, start, {}, &Piece::end),
                         std::ranges::lower_bound(pieces_, start + bytes, {}, &Piece::start));
  for_each_piece(std::ssize(pieces), [&](int64_t i, std::byte* room) {
    const Piece& piece = pieces[i];
    const std::span whole(room, room + (piece.end - piece.start));
    file_->read_at(piece.start, whole);
    if (crc32c(whole) != piece.checksum) file_->fail_as_changed();
    const int64_t from = std::max(piece.start, start);
    sink(from - start, whole.subspan(from - piece.start, std::min(piece.end, start + bytes) - from));
  });
}

void Artifact::read_weights(int64_t start, int64_t bytes, const Sink& sink) const {
  read(file_bytes() - weight_block_bytes() + start, bytes, sink);
}

void Artifact::save(const std::string& path) const {
  OutputGuard().writes(path, FileKind::kArtifact);
  AtomicFile copy(path);
  read(0, file_bytes(), [&](int64_t offset, std::span<const std::byte> piece) { copy.write_at(offset, piece); });
  copy.commit();
}

}  // namespace braze
