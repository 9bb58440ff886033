#include "braze/frontends/onnx/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>

#include <climits>
#include <cstdint>

#include "braze/support/error.h"

namespace braze::onnx {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

[[noreturn]] void fail_to_decode() { fail("it can't be decoded"); }

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail("it ends in the middle of a field");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(bytes, 1).front());
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  fail_to_decode();
}

// Gives the contents of one that is length-delimited.
std::string_view take_value(std::string_view& bytes, uint64_t wire_type) {
  if (wire_type == kDelimited) return take(bytes, take_varint(bytes));
  if (wire_type == kFixed64 || wire_type == kFixed32) return take(bytes, wire_type == kFixed64 ? 8 : 4);
  if (wire_type != kVarint) fail_to_decode();
  take_varint(bytes);
  return {};
}

void merge(std::string_view field, google::protobuf::MessageLite& message) {
  if (field.size() > INT_MAX) fail("one field has over 2 GiB, which only an initializer's raw data may");
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(field.data()),
                                                static_cast<int>(field.size()));
  if (!message.MergeFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) fail_to_decode();
}

}  // namespace

std::vector<std::string_view> merge_except(std::string_view bytes, int number, google::protobuf::MessageLite& message) {
  const uint64_t kept_tag = static_cast<uint64_t>(number) << 3U | kDelimited;
  std::vector<std::string_view> kept;
  while (!bytes.empty()) {
    const std::string_view start = bytes;
    const uint64_t tag = take_varint(bytes);
    const std::string_view value = take_value(bytes, tag & 7U);
    if (tag == kept_tag) {
      kept.push_back(value);
    } else {
      merge(start.substr(0, start.size() - bytes.size()), message);
    }
  }
  return kept;
}

int64_t count_fields(std::string_view bytes, int number) {
  int64_t count = 0;
  while (!bytes.empty()) {
    const uint64_t tag = take_varint(bytes);
    take_value(bytes, tag & 7U);
    if (tag >> 3U == static_cast<uint64_t>(number)) ++count;
  }
  return count;
}

}  // namespace braze::onnx
