// Entries are CBOR. The cache has checked their bytes.
#include "braze/compiler/calibration/stored.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "braze/compiler/calibration/rounding.h"
#include "braze/support/checksum.h"
#include "braze/support/parallel.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using nlohmann::json;

constexpr const char* kMethod = "calibration 2 of Braze " BRAZE_VERSION;  // raise it when the results change
constexpr Cache::Shelf kShelf = Cache::Shelf::kCalibrations;

// SHA-256 would take minutes of processor time for a large model, so it sees only a checksum of each small piece.
std::string digest_of(const Tensor& tensor) {
  constexpr size_t kPieceBytes = 4096;
  std::vector<uint32_t> checksums;
  for (std::span rest = tensor.bytes(); !rest.empty(); rest = rest.subspan(std::min(kPieceBytes, rest.size())))
    checksums.push_back(crc32c(rest.first(std::min(kPieceBytes, rest.size()))));
  return sha256_of_parts({name_of(tensor.dtype()),
                          join(tensor.extents()),
                          {reinterpret_cast<const char*>(checksums.data()), checksums.size() * sizeof(uint32_t)}});
}

json json_of(const Tensor& tensor) {
  const auto* bytes = tensor.data<uint8_t>();
  return {tensor.dtype(), tensor.extents(), json::binary({bytes, bytes + tensor.byte_size()})};
}

Tensor tensor_from(const json& stored) {
  Tensor tensor(stored[0].get<DType>(), stored[1].get<Extents>());
  BRAZE_ASSERT(std::ssize(stored[2].get_binary()) == tensor.byte_size());
  std::ranges::copy(stored[2].get_binary(), tensor.mutable_data<uint8_t>());
  return tensor;
}

void store(Cache& cache, const std::string& key, const json& contents) {
  std::string bytes;
  json::to_cbor(contents, bytes);
  cache.write(kShelf, key, bytes);
}

std::optional<json> recall(const Cache& cache, const std::string& key) {
  const std::optional<std::string> bytes = cache.read(kShelf, key);
  return bytes ? std::optional(json::from_cbor(*bytes)) : std::nullopt;
}

std::string key_of_weight(const std::string& key, ValueId matmul) {
  return sha256_of_parts({key, std::to_string(matmul)});
}

json json_of(const QuantizedMatrix& weight) {
  const Rounding rounding = rounding_of(weight);
  return {weight.codes->name(),    weight.format.bits,       weight.format.group,
          weight.format.zeros,     rounding.depth,           weight.error,
          json_of(rounding.codes), json_of(rounding.scales), json_of(rounding.zeros)};
}

QuantizedMatrix weight_from(const json& stored) {
  const WeightFormat format{stored[1].get<int>(), stored[2].get<int64_t>(), stored[3].get<Zeros>()};
  return matrix_of({format, stored[4].get<int64_t>(), tensor_from(stored[6]), tensor_from(stored[7]),
                    tensor_from(stored[8]), stored[5].get<double>()},
                   stored[0].get<std::string>());
}

}  // namespace

std::string digest_of(const Graph& graph, int threads, const Reporter& reporter) {
  std::vector<ConstantPtr> constants;
  for (const Node& node : graph.nodes) {
    if (node.is<ConstantOp>()) constants.push_back(node.as<ConstantOp>()->data);
  }
  reporter.progress("reading the weights", 0, 1);
  std::vector<std::string> digests(constants.size());
  parallel_for(std::ssize(constants), threads, [&](int64_t i) { digests[i] = digest_of(constants[i]->load()); });
  return sha256_of_parts({kMethod, to_text(graph), join(digests)});
}

std::string digest_of(const Text& text) { return sha256(json(text).dump()); }

std::string digest_of(std::span<const Batch> batches) {
  std::string digests;
  for (const Batch& batch : batches) {
    for (const Tensor& tensor : batch) digests += digest_of(tensor);
  }
  return sha256(digests);
}

void store_text(Cache& cache, const std::string& key, const Text& text) { store(cache, key, text); }

std::optional<Text> recall_text(const Cache& cache, const std::string& key) {
  const std::optional<json> stored = recall(cache, key);
  return stored ? std::optional(stored->get<Text>()) : std::nullopt;
}

void store_calibration(Cache& cache, const std::string& key, const Calibration& calibration, int threads) {
  json index{{"weights", json::array()}, {"vectors", json::array()}};
  std::map<ConstantPtr, ValueId> first_readers;
  std::vector<ValueId> stored;
  for (const auto& [matmul, weight] : calibration.weights) {
    const auto [first, is_new] = first_readers.try_emplace(weight.codes, matmul);
    if (is_new) stored.push_back(matmul);
    index["weights"].push_back({matmul, first->second});
  }
  parallel_for(std::ssize(stored), threads, [&](int64_t i) {
    store(cache, key_of_weight(key, stored[i]), json_of(calibration.weights.at(stored[i])));
  });
  for (const auto& [slot, vector] : calibration.vectors) index["vectors"].push_back({slot, json_of(vector)});
  store(cache, key, index);
}

std::optional<Calibration> recall_calibration(const Cache& cache, const std::string& key) {
  const std::optional<json> index = recall(cache, key);
  if (!index) return std::nullopt;
  Calibration calibration;
  for (const json& entry : (*index)["weights"]) {
    const auto [matmul, first_reader] = entry.get<std::pair<ValueId, ValueId>>();
    if (first_reader != matmul) {
      calibration.weights[matmul] = calibration.weights.at(first_reader);
    } else if (const std::optional<json> stored = recall(cache, key_of_weight(key, matmul))) {
      calibration.weights[matmul] = weight_from(*stored);
    } else {
      return std::nullopt;
    }
  }
  for (const json& entry : (*index)["vectors"])
    calibration.vectors[entry[0].get<OperandSlot>()] = tensor_from(entry[1]);
  return calibration;
}

}  // namespace braze
