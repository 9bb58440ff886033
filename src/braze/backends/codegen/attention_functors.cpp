#include "braze/backends/codegen/attention_functors.h"

#include "braze/backends/codegen/functors.h"
#include "braze/backends/codegen/program_printer.h"

namespace braze {
namespace {

// The factor, if all that the score program does is multiply by positive numbers.
std::optional<double> plain_scale(const ScalarProgram& score) {
  double scale = 1;
  for (auto id = static_cast<int>(score.size()) - 1; !score[id].is<Accumulated>();) {
    if (!score[id].applies(Function::kMul)) return std::nullopt;
    const size_t side = score[score[id].operands[0]].is<Literal>() ? 0 : 1;
    const auto* factor = score[score[id].operands[side]].as<Literal>();
    if (factor == nullptr) return std::nullopt;
    scale *= factor->real;
    id = score[id].operands[1 - side];
  }
  return scale > 1e-20 && scale < 1e20 ? std::optional(scale) : std::nullopt;
}

// The statements that a program's last instruction needs, and then its value.
std::pair<std::string, std::string> print_value(KernelWriter& writer, const ScalarProgram& program, Dim extent,
                                                int lanes) {
  ProgramPrinter printer(writer, program, 2, extent, lanes);
  const auto last = static_cast<int>(program.size()) - 1;
  std::string statements = printer.statements(needed_by(program, {last}), "    ");
  return {std::move(statements), printer.value(last)};
}

void write_pages(KernelWriter& writer, const PagedOperands& paged, bool appends) {
  const Region& region = writer.region();
  const Shape& cache = region.buffers[paged.cache].type.shape;
  writer.add_member(
      fmt::format("  static constexpr int kHeads = {}, kKeyHeads = {}, kPageTokens = {}, kHeadSize = {};\n",
                  region.domain[0], cache[2], cache[3], cache[4]));
  writer.add_size("pages", cache[0]);
  writer.add_size("table_width", region.buffers[paged.block_table].type.shape[1]);
  writer.add_pointer("kv_lengths", writer.read_buffer(paged.kv_lengths));
  writer.add_pointer("block_table", writer.read_buffer(paged.block_table));
  writer.add_pointer("cache", appends ? writer.written_buffer(paged.cache) : writer.read_buffer(paged.cache));
}

// Where the store puts the first of 8 columns, with index 2 counting those. None if it is more than such a store.
std::optional<Dim> vector_offset(const Region& region) {
  constexpr int kLanes = 8;
  const ScalarProgram& body = region.body;
  if (body.size() != 2 || !body[0].is<Accumulated>() || body[1].dtype != region.matrix_type()) return std::nullopt;
  const Dim lane = Dim::index(kLaneVariable, kLanes);
  const Dim first = substitute(*body[1].expression(),
                               [&](const Atom& atom) -> std::optional<Dim> {
                                 if (atom.kind != AtomKind::kIndex || atom.id != 2) return std::nullopt;
                                 return Dim::index(2, floor_div(region.domain[2], kLanes)) * kLanes + lane;
                               }) -
                    lane;
  return !first.uses_index(kLaneVariable) && exact_div(first, kLanes) ? std::optional(first) : std::nullopt;
}

}  // namespace

bool only_stores_vectors(const Region& region) { return vector_offset(region).has_value(); }

void write_result_address(KernelWriter& writer) {
  const Region& region = writer.region();
  const std::string buffer = writer.written_buffer(region.body[1].as<Store>()->buffer);
  writer.add_member(fmt::format("  BRAZE_FN auto* result(i64 i0, i64 i1, i64 i2) const {{ return {} + ({}); }}\n",
                                buffer, writer.integer(*vector_offset(region))));
}

void write_sequences(KernelWriter& writer, bool appends) {
  const Region& region = writer.region();
  const Attention& attention = region.attention();
  const PagedOperands* paged = region.paged();
  write_product_sizes(writer);
  writer.add_size("keys", attention.keys);
  writer.add_member(fmt::format(
      "  static constexpr bool kIsRagged = {}, kIsPaged = {};\n  static constexpr int kSkippedTokens = {};\n"
      "  static constexpr bool kLimitsBefore = {}, kLimitsAfter = {};\n",
      attention.cu_seqlens.has_value(), paged != nullptr, paged != nullptr ? paged->skipped_tokens : 0,
      attention.band.before.has_value(), attention.band.after.has_value()));
  if (attention.band.before) writer.add_size("before", *attention.band.before);
  if (attention.band.after) writer.add_size("after", *attention.band.after);
  if (!attention.cu_seqlens) return;
  writer.add_size("sequences", region.sequences());
  writer.add_pointer("cu_seqlens", writer.read_buffer(*attention.cu_seqlens));
  if (paged != nullptr) write_pages(writer, *paged, appends);
}

void write_scores(KernelWriter& writer) {
  const Attention& attention = writer.region().attention();
  const std::optional<double> scale = plain_scale(attention.score);
  writer.add_member(fmt::format(
      "  static constexpr bool kZeroMaskedRows = {}, kZeroNanRows = {}, kIsNarrowed = {}, kHasSinks = {};\n"
      "  static constexpr bool kOnlyScales = {};\n  static constexpr f32 kScale = {:#}f;\n",
      attention.zeroed_rows != ZeroedRows::kNone, attention.zeroed_rows == ZeroedRows::kNan, attention.is_narrowed,
      !attention.sink.empty(), scale.has_value(), static_cast<float>(scale.value_or(1))));
  const auto [statements, score] = print_value(writer, attention.score, attention.keys, 1);
  writer.add_member(
      fmt::format("  BRAZE_FN Accumulator score(i64 i0, i64 i1, i64 i2, Accumulator product) const {{\n"
                  "    const Accumulator accumulated[] = {{product}};\n{}    return {};\n  }}\n",
                  statements, score));
  if (attention.sink.empty()) return;
  const auto [loads, sink] = print_value(writer, attention.sink, 1, 1);
  writer.add_member(fmt::format("  BRAZE_FN Accumulator sink(i64 i0) const {{\n{}    return {};\n  }}\n", loads, sink));
}

std::vector<Matrix> attention_matrices(const Region& region) {
  if (region.paged() == nullptr) return region.matrices();
  const Dim head = Dim::index(0, region.domain[0]) * region.domain[1] * region.depth();
  return {{region.paged()->queries, head, region.depth(), 1}};
}

void write_attention(KernelWriter& writer, int lanes) {
  write_sequences(writer);
  for (size_t i = 0; const Matrix& matrix : attention_matrices(writer.region()))
    write_matrix(writer, std::string_view("qkv").substr(i++, 1), matrix);
  write_scores(writer);
  write_epilogue(writer, lanes);
}

int new_token_lanes(const Region& region) {
  int lanes = 8;
  for (const ScalarProgram& program : region.paged()->new_tokens) lanes = widest_vector(program, region.depth(), lanes);
  return lanes;
}

void write_new_tokens(KernelWriter& writer) {
  const Region& region = writer.region();
  const int lanes = new_token_lanes(region);
  writer.add_member(fmt::format("  static constexpr int kNewLanes = {};\n", lanes));
  const auto fill_vector = [&](const ScalarProgram& program) {
    const auto [statements, value] = print_value(writer, program, region.depth(), lanes);
    return fmt::format("{}    BRAZE_LANES({}) vector[lane] = {};\n", statements, lanes, value);
  };
  for (size_t i = 0; const char* name : {"query", "key", "value"}) {
    std::string text = fmt::format("  BRAZE_FN void {}(i64 i0, i64 i1, i64 i2, f32* vector) const {{\n", name);
    if (const ScalarProgram& term = region.paged()->head_terms[i]; !term.empty()) {
      text += fmt::format(
          "    f32 accumulated[kNewLanes];\n"
          "    head_sum<kHeadSize / kNewLanes>(accumulated, i2, [&](i64 i2, f32* vector) BRAZE_INLINE {{\n{}    }});\n",
          fill_vector(term));
    }
    writer.add_member(text + fill_vector(region.paged()->new_tokens[i++]) + "  }\n");
  }
}

Dim has_longer(const Region& region, int tokens) {
  return min(max(region.domain[1] - region.sequences() + 1 - tokens, 0), 1);
}

Dim has_tile_work(const Region& region) {
  const int skipped = region.paged() != nullptr ? region.paged()->skipped_tokens : 0;
  return skipped > 0 ? has_longer(region, skipped) : 1;
}

Dim query_tiles(const Region& region, int64_t tile_rows) {
  if (!region.attention().cu_seqlens) return ceil_div(region.domain[1], tile_rows);
  return (floor_div(region.domain[1], tile_rows) + region.sequences()) * has_tile_work(region);
}

}  // namespace braze
