// Parsing a protobuf message while leaving one of its fields where it is. Protobuf itself copies every byte.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace google::protobuf {
class MessageLite;
}

namespace braze::onnx {

enum class WireFault : uint8_t { kCutShort, kMalformed };

// Merges the fields in `bytes` into `message`, except the length-delimited ones numbered `number`, whose contents it
// returns. Throws a WireFault.
std::vector<std::string_view> merge_except(std::string_view bytes, int number, google::protobuf::MessageLite& message);

}  // namespace braze::onnx
