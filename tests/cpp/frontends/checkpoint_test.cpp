#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "braze/frontends/checkpoint/import.h"
#include "braze/support/file.h"
#include "braze/support/text.h"
#include "frontends/safetensors_bytes.h"
#include "support/fails_with.h"

namespace braze {
namespace {

template <class Kind>
int64_t count_of(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) { return node.is<Kind>(); });
}

std::string ports_of(const Graph& graph) {
  const auto describe = [&](const GraphPort& port) { return port.name + " " + to_string(graph[port.value].type); };
  return join(graph.inputs, ", ", describe) + " -> " + join(graph.outputs, ", ", describe);
}

// A tied model of two layers in bf16, whose weights are all 0.
class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() {
    add("model.embed_tokens", {50, 32});
    add("model.norm", {32});
    for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
      for (const char* name : {"input_layernorm", "post_attention_layernorm"}) add(layer + name, {32});
      for (const char* name : {"self_attn.q_proj", "self_attn.o_proj"}) add(layer + name, {32, 32});
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add(layer + name, {16, 32});
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + name, {48, 32});
      add(layer + "mlp.down_proj", {32, 48});
    }
    write_scratch_file(folder / "model.safetensors",
                       safetensors_bytes("{" + join(entries_) + "}", std::string(size_, '\0')));
  }

  Checkpoint import(std::string_view settings = R"("model_type":"llama")", const CheckpointOptions& options = {}) {
    write_scratch_file(folder / "config.json",
                       fmt::format(R"({{"vocab_size":50,"hidden_size":32,"intermediate_size":48,"num_hidden_layers":2,
                           "num_attention_heads":4,"num_key_value_heads":2,"tie_word_embeddings":true,{}}})",
                                   settings));
    return import_checkpoint(folder.path(), options);
  }

  TemporaryFolder folder;

 private:
  void add(const std::string& path, const Extents& extents) {
    const int64_t begin = std::exchange(size_, size_ + 2 * element_count(extents));
    entries_.push_back(fmt::format(R"("{}.weight":{{"dtype":"BF16","shape":[{}],"data_offsets":[{},{}]}})", path,
                                   join(extents), begin, size_));
  }

  std::vector<std::string> entries_;
  int64_t size_ = 0;
};

TEST_F(CheckpointTest, IsOneRaggedStep) {
  const Graph graph = import().graph;
  verify(graph);
  EXPECT_EQ(graph.checks.size(), 1);
  EXPECT_EQ(ports_of(graph),
            "ids i32[tokens], positions i32[tokens], cu_seqlens i32[sequences + 1], kv_lengths i32[sequences], "
            "block_table i32[sequences, blocks], rows i32[outputs] -> logits f32[outputs, 50]");
  EXPECT_EQ(count_of<AttentionOp>(graph), 2);
  EXPECT_EQ(count_of<MatMulOp>(graph), 2 * 7 + 2);  // the head's in f32, and the unused one that it was made from
  EXPECT_EQ(graph.describe(graph[graph.outputs[0].value].origins), "node 'lm_head' (Linear)");
}

TEST_F(CheckpointTest, EachTensorIsOneNodeAndNothingIsRounded) {
  const Graph graph = import().graph;
  std::set<std::string> names;
  for (const Node& node : graph.nodes) {
    const auto* constant = node.as<ConstantOp>();
    if (constant != nullptr && !constant->data->name().empty()) {
      EXPECT_TRUE(names.insert(constant->data->name()).second) << constant->data->name();
    }
    EXPECT_FALSE(node.applies(Function::kCast) && is_float(graph[node.operands[0]].type.dtype));
  }
  EXPECT_EQ(names.size(), 20);
}

TEST_F(CheckpointTest, TheContextIsLimitedByTheModel) {
  EXPECT_EQ(import().context_limit, 2048);
  EXPECT_EQ(import(R"("model_type":"mistral")").context_limit, 4096 * 32);
  for (const char* type : {"linear", "yarn"}) {
    const std::string scaled = fmt::format(R"("model_type":"llama","rope_scaling":{{"type":"{}","factor":4}})", type);
    EXPECT_EQ(import(scaled).context_limit, 8192);
  }
}

TEST_F(CheckpointTest, AWindowThatHoldsTheWholeContextIsNone) {
  for (const auto& [context, window] : {std::pair(4096, 0), {4097, 4096}}) {
    const Graph graph = import(fmt::format(R"("model_type":"mistral","max_position_embeddings":{})", context)).graph;
    const auto node = std::ranges::find_if(graph.nodes, [](const Node& n) { return n.is<AttentionOp>(); });
    EXPECT_EQ(node->as<AttentionOp>()->band.before.value_or(-1) + 1, window);
  }
}

TEST_F(CheckpointTest, GathersStopIdsAndTheTokenizersFiles) {
  write_scratch_file(folder / "generation_config.json", R"({"eos_token_id":[7,9,-1]})");
  write_scratch_file(folder / "tokenizer.json", "{}");
  write_scratch_file(folder / "notes.txt", "private");
  std::set<std::string> read;
  const Checkpoint checkpoint =
      import(R"("model_type":"llama","eos_token_id":5)",
             {.on_file = [&](const std::string& path) { read.insert(std::filesystem::path(path).filename()); }});
  EXPECT_EQ(checkpoint.stop_ids, (std::vector<int64_t>{7, 9}));
  EXPECT_EQ(checkpoint.files.size(), 2);
  EXPECT_EQ(checkpoint.files.at("tokenizer.json"), "{}");
  EXPECT_EQ(join(read), "config.json, generation_config.json, model.safetensors, tokenizer.json");
}

}  // namespace
}  // namespace braze
