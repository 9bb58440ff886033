// A language model's embedding table in 8 bits.
#pragma once

#include "braze/graph/builder.h"
#include "braze/passes/quantize_matrix.h"

namespace braze {

// The table, if this node is an embedding that takes whole rows of one. Otherwise null.
ConstantPtr embedding_table(const Graph& graph, const Node& node);

// That node, but on the table's codes, which have one scale a row.
ValueId dequantized_rows(Builder& builder, const Node& embedding, const QuantizedMatrix& table);

// Such a gather of 8-bit codes, but from their packed form, so that a tied head and its table are stored once.
ValueId rows_of_packed_codes(Builder& builder, const Node& gather, const ConstantPtr& packed);

}  // namespace braze
