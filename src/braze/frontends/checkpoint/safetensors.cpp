#include "braze/frontends/checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "braze/frontends/checkpoint/json.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and is read in place");

constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"U8", DType::kU8},   {"I8", DType::kI8},   {"U16", DType::kU16},    {"I16", DType::kI16}, {"U32", DType::kU32},
    {"I32", DType::kI32}, {"U64", DType::kU64}, {"I64", DType::kI64},    {"F16", DType::kF16}, {"BF16", DType::kBF16},
    {"F32", DType::kF32}, {"F64", DType::kF64}, {"F8_E4M3", DType::kU8},
};

[[noreturn]] void fail_as_truncated(const std::string& source, uint64_t size, uint64_t needed) {
  fail("{} is truncated, as after a download that didn't finish: it has {} bytes of at least {}. Download it again.",
       source, size, needed);
}

[[noreturn]] void fail_as_damaged(const std::string& source, const std::string& why) {
  fail("{} is damaged: {}. Download it again.", source, why);
}

std::string_view header_of(std::span<const std::byte> file, const std::string& source) {
  uint64_t length = 0;
  if (file.size() <= sizeof length) fail_as_truncated(source, file.size(), sizeof length + 2);
  std::memcpy(&length, file.data(), sizeof length);
  const std::string_view rest(reinterpret_cast<const char*>(file.data()) + sizeof length, file.size() - sizeof length);
  if (length > Json::kMaxBytes || length == 0) {
    fail("{} is not a safetensors file: its header would have {} bytes. Download it again.", source, length);
  }
  if (length > rest.size()) fail_as_truncated(source, file.size(), sizeof length + length);
  return rest.substr(0, length);
}

// None on overflow. An extent of 0 doesn't excuse the others, so that any product of them is safe.
std::optional<int64_t> byte_count(const Extents& extents, int64_t element_size) {
  int64_t bytes = element_size;
  for (const int64_t extent : extents) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes)) return std::nullopt;
  }
  return std::ranges::count(extents, 0) > 0 ? 0 : bytes;
}

// Where a tensor lies, from the end of the header.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  std::string name;
  auto operator<=>(const Range&) const = default;
};

Range range_of(const Json& offsets, const std::string& name) {
  const std::vector<Json> ends = offsets.items();
  if (ends.size() != 2) offsets.reject("two offsets");
  const int64_t begin = ends[0].integer(0, INT64_MAX);
  return {begin, ends[1].integer(begin, INT64_MAX), name};
}

StoredTensor described_tensor(const Json& entry, const Range& range, const std::string& source) {
  StoredTensor tensor{.type_name = entry["dtype"].text()};
  for (const auto& [name, dtype] : kTypes) {
    if (name == tensor.type_name) tensor.dtype = dtype;
  }
  if (!entry["shape"]) entry["shape"].reject("a list");
  for (const Json& extent : entry["shape"].items()) tensor.extents.push_back(extent.integer(0, INT64_MAX));
  const std::optional<int64_t> needed = byte_count(tensor.extents, tensor.dtype ? size_of(*tensor.dtype) : 1);
  if (!needed || (tensor.dtype && *needed != range.end - range.begin)) {
    fail_as_damaged(source, fmt::format("the tensor {} has {} bytes, but {}[{}] needs {}", in_quotes(range.name),
                                        range.end - range.begin, printable(tensor.type_name), join(tensor.extents),
                                        needed ? std::to_string(*needed) : "more than 2^63"));
  }
  return tensor;
}

}  // namespace

std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> file, const std::string& source) {
  const std::string_view header_text = header_of(file, source);
  const Json header = Json::parse(header_text, "the header of " + source);
  const size_t start = sizeof(uint64_t) + header_text.size();

  std::map<std::string, StoredTensor> tensors;
  std::vector<Range> ranges;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const Json entry = header[name];
    ranges.push_back(range_of(entry["data_offsets"], name));
    tensors.emplace(name, described_tensor(entry, ranges.back(), source));
  }

  std::ranges::sort(ranges);
  const Range* last = nullptr;
  for (const Range& range : ranges) {
    if (range.begin == range.end) continue;
    if (last != nullptr && range.begin < last->end) {
      fail_as_damaged(source,
                      fmt::format("the tensors {} and {} overlap", in_quotes(last->name), in_quotes(range.name)));
    }
    last = &range;
  }
  const uint64_t needed = start + static_cast<uint64_t>(last == nullptr ? 0 : last->end);
  if (needed > file.size()) fail_as_truncated(source, file.size(), needed);
  if (needed < file.size()) fail_as_damaged(source, fmt::format("{} bytes follow its tensors", file.size() - needed));
  for (const Range& range : ranges) {
    if (range.begin < range.end) tensors[range.name].bytes = file.subspan(start + range.begin, range.end - range.begin);
  }
  return tensors;
}

}  // namespace braze::checkpoint
