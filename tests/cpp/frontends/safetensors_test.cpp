#include "braze/frontends/checkpoint/safetensors.h"

#include <gtest/gtest.h>

#include <random>

#include "braze/support/file.h"
#include "frontends/safetensors_bytes.h"
#include "support/fails_with.h"

namespace braze::checkpoint {
namespace {

const std::string kSound = safetensors_bytes(
    R"({"__metadata__":{"format":"pt"},"b":{"dtype":"BF16","shape":[2,1],"data_offsets":[3,7]},)"
    R"("a":{"dtype":"F8_E4M3","shape":[3],"data_offsets":[0,3]},"none":{"dtype":"I32","shape":[0,5],"data_offsets":[3,3]}} )",
    "aaabbbb");

testing::AssertionResult is_refused(const std::string& file, std::initializer_list<std::string_view> parts) {
  return fails_with([&] { parse_safetensors(bytes_of(file), "'f'"); }, parts);
}

std::string one_tensor(std::string_view shape, std::string_view offsets, std::string_view data = "1234") {
  return safetensors_bytes(fmt::format(R"({{"t":{{"dtype":"F32","shape":{},"data_offsets":{}}}}})", shape, offsets),
                           data);
}

TEST(Safetensors, FindsEachTensorInPlace) {
  const auto tensors = parse_safetensors(bytes_of(kSound), "'f'");
  ASSERT_EQ(tensors.size(), 3);
  const StoredTensor& b = tensors.at("b");
  EXPECT_EQ(b.dtype, DType::kBF16);
  EXPECT_EQ(b.extents, (Extents{2, 1}));
  EXPECT_EQ(b.bytes.data(), bytes_of(kSound).last(4).data());
  EXPECT_EQ(b.bytes.size(), 4);
  EXPECT_EQ(tensors.at("a").dtype, DType::kU8);
  EXPECT_EQ(tensors.at("a").type_name, "F8_E4M3");
  EXPECT_TRUE(tensors.at("none").bytes.empty());
}

TEST(Safetensors, EveryPrefixIsCalledTruncated) {
  for (size_t size = 0; size < kSound.size(); ++size) {
    EXPECT_TRUE(is_refused(kSound.substr(0, size), {"'f' is truncated"})) << size;
  }
}

TEST(Safetensors, SizesNeverWrap) {
  EXPECT_TRUE(is_refused(std::string(8, '\xff') + "{}", {"not a safetensors file"}));
  EXPECT_TRUE(is_refused(one_tensor("[4611686018427387905]", "[0,4]"), {"'t'", "more than 2^63"}));
  EXPECT_TRUE(is_refused(one_tensor("[0,4294967296,4294967296]", "[0,0]", ""), {"more than 2^63"}));
  EXPECT_TRUE(is_refused(one_tensor("[1]", "[9223372036854775803,9223372036854775807]"), {"truncated"}));
  EXPECT_TRUE(is_refused(one_tensor("[1]", "[18446744073709551612,0]"), {"t.data_offsets[0]"}));
  EXPECT_TRUE(is_refused(one_tensor("[1]", "[4,0]"), {"t.data_offsets[1]"}));
  EXPECT_TRUE(is_refused(one_tensor("[-1,-1]", "[0,4]"), {"t.shape[0]", "-1"}));
  EXPECT_TRUE(is_refused(one_tensor("[1e30]", "[0,4]"), {"t.shape[0]"}));
}

TEST(Safetensors, TheHeaderMustDescribeTheBytes) {
  EXPECT_TRUE(is_refused(one_tensor("[2]", "[0,4]"), {"'t' has 4 bytes", "F32[2] needs 8"}));
  EXPECT_TRUE(is_refused(one_tensor("[1]", "[0,4]", "123456"), {"2 bytes follow"}));
  EXPECT_TRUE(is_refused(one_tensor("null", "[0,4]"), {"t.shape"}));
  EXPECT_TRUE(is_refused(one_tensor("[1]", "[0]"), {"two offsets"}));
  const std::string entry = R"({"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  EXPECT_TRUE(is_refused(safetensors_bytes(fmt::format(R"({{"a":{0},"b":{0}}})", entry), "12"), {"overlap"}));
  EXPECT_TRUE(is_refused(safetensors_bytes(fmt::format(R"({{"a":{0},"a":{0}}})", entry), "12"), {"'a' twice"}));
  EXPECT_TRUE(is_refused(safetensors_bytes("[]"), {"a JSON object"}));
  EXPECT_TRUE(is_refused(safetensors_bytes("{\"\xff\":1}"), {"not valid JSON"}));
  EXPECT_TRUE(is_refused(safetensors_bytes(std::string(100'000, '[')), {"nests"}));
}

TEST(Safetensors, ChangedBytesGiveAnErrorOrTensorsInsideTheFile) {
  constexpr std::string_view kLikely = R"(0123456789-e.,:"[]{})";
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 4000; ++round) {
    std::string file = kSound;
    file[random() % file.size()] = round % 2 == 0 ? static_cast<char>(random()) : kLikely[random() % kLikely.size()];
    try {
      for (const auto& [name, tensor] : parse_safetensors(bytes_of(file), "'f'")) {
        if (tensor.bytes.empty()) continue;
        EXPECT_GE(tensor.bytes.data(), bytes_of(file).data());
        EXPECT_LE(tensor.bytes.data() + tensor.bytes.size(), bytes_of(file).data() + file.size());
      }
      ++accepted;
    } catch (const Error& error) {
      EXPECT_NE(std::string_view(error.what()).find("'f'"), std::string_view::npos) << error.what();
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace braze::checkpoint
