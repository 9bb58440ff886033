// The names under which a Plan's fields and enumerators are stored.
//
// A struct that gains a field won't compile until its line here has it too, in the struct's own order. A variant may
// gain alternatives only at its end.
#pragma once

#include <array>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "braze/plan/plan.h"

namespace braze {

template <class T>
struct Schema;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAZE_FIELDS(Struct, ...)                            \
  template <>                                                \
  struct Schema<Struct> {                                    \
    static constexpr std::string_view kNames = #__VA_ARGS__; \
    static auto fields(auto& whole) {                        \
      auto& [__VA_ARGS__] = whole;                           \
      return std::tie(__VA_ARGS__);                          \
    }                                                        \
  }

#define BRAZE_ENUMERATORS(Enum, ...)                                               \
  template <>                                                                      \
  struct Schema<Enum> {                                                            \
    static constexpr auto kNames = std::to_array<std::string_view>({__VA_ARGS__}); \
  }
// NOLINTEND(bugprone-macro-parentheses)

BRAZE_ENUMERATORS(ShapeCheck::Relation, "==", "<=");
BRAZE_ENUMERATORS(Buffer::Space, "input", "output", "weight", "arena", "state");
BRAZE_ENUMERATORS(GemmCall::Activation, "none", "relu", "gelu_tanh");
BRAZE_ENUMERATORS(CandidateSummary::Outcome, "estimated", "measured", "dropped");

BRAZE_FIELDS(Bounds, min, max);
BRAZE_FIELDS(TensorType, dtype, shape);
BRAZE_FIELDS(ShapeCheck, relation, left, right, reason);
BRAZE_FIELDS(SymbolInfo, name, bounds, min_reason, max_reason);
BRAZE_FIELDS(Port, name, type, axis_names);
BRAZE_FIELDS(Buffer, space, index, type);
BRAZE_FIELDS(BufferRef, buffer, offset);
BRAZE_FIELDS(FaultSlot, site);
BRAZE_FIELDS(TensorMap, data, dtype, extents, strides, box, swizzle_bytes, box_rows, fetches_exactly);
BRAZE_FIELDS(Member, blocks, reads, writes);
// Format 1 calls uses_pdl "overlaps".
BRAZE_FIELDS(KernelCall, kernel, arguments, blocks, threads, scratch_bytes, tensor_maps, cluster, is_persistent,
             overlaps, early_reads, members, signals_late);
BRAZE_FIELDS(LibraryCall, kernel, arguments, work, overlaps);
BRAZE_FIELDS(GemmAlgorithm, rank, words, library_version);
BRAZE_FIELDS(MatrixRef, data, column_major, leading_stride, batch_stride);
BRAZE_FIELDS(GemmCall, operand_type, result_type, batch, m, n, k, left, right, result, residual, bias, alpha,
             activation, workspace, algorithm, row_scales, column_scales);
BRAZE_FIELDS(CandidateSummary, name, backend, microseconds, outcome, note);
// Format 1 calls the candidates "rivals".
BRAZE_FIELDS(Launch, name, backend, nodes, call, reads, writes, flops, bytes, reason, rivals, is_product);
BRAZE_FIELDS(Bucket, max_rows, typical, buffers, launches);
BRAZE_FIELDS(FaultSite, what, extent, input);
BRAZE_FIELDS(EntryPoint, name, inputs, outputs, symbols, checks, fault_sites, rows, buckets);
BRAZE_FIELDS(Weight, name, bytes);
BRAZE_FIELDS(State, name, type, window);
BRAZE_FIELDS(Attachment, name, contents);
BRAZE_FIELDS(LanguageModel, architecture, vocabulary, max_context, max_sequences, stop_ids, files, context_limit,
             usual_sequences, short_context, window);
BRAZE_FIELDS(TextEncoder, architecture, vocabulary, max_tokens, files);
BRAZE_FIELDS(Requirements, driver_version, libraries, machine);
BRAZE_FIELDS(Plan, target, precision, requirements, source_nodes, kernels, weights, entry_points, states,
             language_model, text_encoder);

#undef BRAZE_FIELDS
#undef BRAZE_ENUMERATORS

template <class Enum>
std::string_view enumerator_name(Enum value) {
  return Schema<Enum>::kNames.at(static_cast<size_t>(value));
}

// Calls `visitor` with the name of each field, and the field.
template <class Struct, class Visitor>
void for_each_field(Struct& whole, const Visitor& visitor) {
  using Description = Schema<std::remove_const_t<Struct>>;
  std::string_view rest = Description::kNames;
  const auto next_name = [&] {
    const std::string_view name = rest.substr(0, rest.find(", "));
    rest.remove_prefix(std::min(rest.size(), name.size() + 2));
    return name;
  };
  std::apply([&](auto&... fields) { (visitor(next_name(), fields), ...); }, Description::fields(whole));
}

// Calls `visitor` with each Part within a piece of a plan, however deep.
template <class Part, class Whole, class Visitor>
void for_each_part(Whole& whole, const Visitor& visitor) {
  using Type = std::remove_const_t<Whole>;
  const auto descend = [&](auto& inner) { for_each_part<Part>(inner, visitor); };
  if constexpr (std::is_same_v<Type, Part>) {
    visitor(whole);
  } else if constexpr (requires { Schema<Type>::fields(whole); }) {
    for_each_field(whole, [&](std::string_view /*name*/, auto& field) { descend(field); });
  } else if constexpr (requires { whole.valueless_by_exception(); }) {
    std::visit(descend, whole);
  } else if constexpr (requires { whole.has_value(); }) {
    if (whole) descend(*whole);
  } else if constexpr (requires { whole.begin(); }) {
    for (auto& item : whole) descend(item);
  }
}

}  // namespace braze
