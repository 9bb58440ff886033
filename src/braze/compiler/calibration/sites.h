// The places in a graph that calibration works on, one after another.
#pragma once

#include <map>
#include <optional>

#include "braze/passes/quantize.h"

namespace braze {

// What can divide a site's input by a factor for each column, at no cost when the model runs.
struct Absorbers {
  std::vector<OperandSlot> vectors;  // gains and biases
  std::vector<ValueId> matmuls;      // quantized ones, whose scales take it
};

// A product that is added to the residual stream.
struct Residual {
  ValueId before = 0;
  ValueId after = 0;
};

// Matmuls that read one input, as Q, K and V do. They get one format, so that they can still merge.
struct Site {
  ValueId input = 0;
  std::vector<QuantizableMatmul> matmuls;
  std::optional<Absorbers> absorbers;
  std::optional<Residual> residual;
  std::optional<ValueId> group_ends;  // of a grouped matmul

  int64_t depth() const { return matmuls.front().matrix.depth; }
  int64_t channels() const;
};

// How many of its weights a matmul uses for each of the model's rows, or tokens.
double weights_for_each_row(const Graph& graph, const Node& matmul);
// The same for all its matmuls.
double weights_for_each_row(const Graph& graph);

// Of a checkpoint: whether it is a result of a layer itself, as the residual stream is, and not of one of its blocks.
bool is_of_layer(const Graph& graph, ValueId value);
// Each layer's last result, by its source node.
std::map<int32_t, ValueId> layer_outputs(const Graph& graph);

// In the graph's order.
std::vector<Site> find_sites(const Graph& graph, std::span<const QuantizableMatmul> matmuls);

}  // namespace braze
