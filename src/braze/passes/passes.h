// The passes. Each takes a verified Graph and returns a new one with no dead nodes. pipeline.cpp has their order.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "braze/graph/graph.h"

namespace braze {

class Quantizer;

struct PrecisionOptions {
  std::optional<DType> dtype;                        // none: keep the model's own
  std::function<bool(const SourceNode&)> stays_f32;  // may be empty
};

// Hears of each quantized weight that has to be stored as floats: its name in the model, and why, as in "it is an
// output". It may be empty.
using ExpansionListener = std::function<void(std::string_view weight, std::string_view why)>;

// Runs them all. `after_pass` sees each one's result. With a `quantizer`, float weights are quantized.
Graph run_passes(Graph graph, const PrecisionOptions& precision,
                 const std::function<void(std::string_view pass, const Graph&)>& after_pass = {},
                 const ExpansionListener& on_expanded = {}, Quantizer* quantizer = nullptr);

// Those of them that come before any choice of types or layouts. Fusion takes the result, if no weight is quantized.
Graph canonical(Graph graph, const std::function<void(std::string_view pass, const Graph&)>& after_pass = {});

Graph remove_dead_nodes(Graph graph);

// Nodes that compute the same thing from the same operands become one.
Graph merge_common_nodes(Graph graph);

// A scatter becomes a gather: its sources are a scatter of numbers, first the data's rows and then the updates'.
// Fusion takes no other. The later of two updates is there the greater, so an atomic maximum needs no order of threads.
Graph lower_scatters(Graph graph);

// Integer arithmetic on ranges and extents becomes iotas.
Graph fold_indices(Graph graph);

// What depends only on constants becomes a constant, unless that would be much larger than they are.
// Quantized weights stay as they are.
Graph fold_constants(Graph graph);

// Algebraic identities, and computing before a broadcast rather than after it. Floats that decide an integer or a
// comparison keep their exact operations.
Graph simplify(Graph graph);

// Needs a simplified graph with common nodes merged.
Graph recognize_attention(Graph graph);

// A constant mask of attention that has one value on a band of diagonals, and another elsewhere, becomes a formula.
Graph recognize_band_masks(Graph graph);

// Norms and softmax, however they were spelled, take one stable form with their statistics in f32. Needs a simplified
// graph with common nodes merged, and comes after recognize_attention, which looks for a plain softmax.
Graph recognize_row_idioms(Graph graph);

// A quantized weight stays encoded for each matmul that can take it packed, and becomes a float constant for any other
// reader. The passes below rely on that: a DequantizeOp is only ever a matmul's right operand, transposed, and its own
// operands are constants or views of them.
Graph choose_encoded_weights(const Graph& graph, const ExpansionListener& on_expanded = {});

// Chooses the type that each float is stored in. Inputs and outputs keep theirs.
Graph lower_precision(const Graph& graph, const PrecisionOptions& options);
// Whether the graph has f16, and that gives it a wider range.
bool widens_f16(const Graph& graph, const PrecisionOptions& precision);

// Elementwise work on a convolution's result is done on its matmul's, so that it can be the epilogue.
Graph keep_channels_last(Graph graph);

// Products of one operand with several weights, as Q, K and V are, become one product. Needs folded constants and
// merged common nodes.
Graph merge_sibling_matmuls(const Graph& graph);

// Where a product's two halves are only combined elementwise, as in SiLU(gate) * up, column j of each comes to lie at
// 2j and 2j + 1, so that an epilogue has both at hand. Needs folded constants.
Graph interleave_gates(const Graph& graph);

// The rows that meet an FP8 weight with one scale for each channel are rounded to E4M3 too, with a scale for each.
Graph multiply_in_fp8(Graph graph);

// Stores each matmul's weight with K contiguous, which is what tensor cores load best. Needs folded constants.
Graph lay_out_weights(Graph graph);

// Quantized weights take the form of support/packed_layout.h, which is the same for every target.
Graph pack_weights(Graph graph);

}  // namespace braze
