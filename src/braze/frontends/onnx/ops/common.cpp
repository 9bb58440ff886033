#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {

void require_rank(const Builder& builder, ValueId x, int rank, std::string_view role) {
  if (builder.rank(x) != rank) fail("its {} must have rank {}, but is {}", role, rank, to_string(builder.type(x)));
}

Dim if_nothing_is_empty(Dim dim) {
  return substitute(dim, [](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind != AtomKind::kSymbol || atom.bounds.min > 0) return std::nullopt;
    return SymbolInfo{atom.name, {1, atom.bounds.max}}.dim();
  });
}

ValueId look_up(Builder& builder, ValueId table, ValueId ids) {
  return builder.take(table, ids, 0, NegativeIndex::kError);
}

ValueId checked_counts(Builder& builder, ValueId counts, Dim most) {
  return look_up(builder, builder.iota(DType::kI64, {most + 1}, Dim::index(0, most + 1)), counts);
}

}  // namespace braze::onnx
