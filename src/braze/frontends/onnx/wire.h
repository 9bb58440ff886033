// Parsing a protobuf message while leaving one of its fields where it is. Protobuf itself copies every byte.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace google::protobuf {
class MessageLite;
}

namespace braze::onnx {

// Merges the fields in `bytes` into `message`, except the length-delimited ones numbered `number`, whose contents it
// returns. An Error gives only the symptom: "it ends in the middle of a field".
std::vector<std::string_view> merge_except(std::string_view bytes, int number, google::protobuf::MessageLite& message);

// How many of the fields in `bytes` are numbered `number`. It allocates nothing.
int64_t count_fields(std::string_view bytes, int number);

}  // namespace braze::onnx
