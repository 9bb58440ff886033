#include "braze/fusion/region.h"

#include <array>

#include "braze/support/text.h"

namespace braze {
namespace {

std::string operation_text(const Instruction& instruction) {
  if (const auto* load = instruction.as<Load>()) return fmt::format("load b{}[{}]", load->buffer, load->offset);
  if (const auto* literal = instruction.as<Literal>()) {
    return is_float(instruction.dtype) ? fmt::format("{}", literal->real) : std::to_string(literal->integer);
  }
  if (const auto* position = instruction.as<Position>()) return "position " + position->value.str();
  if (const auto* test = instruction.as<IsNegative>()) return test->value.str() + " < 0";
  if (const auto* apply = instruction.as<Apply>()) return std::string(info_of(apply->function).name);
  if (const auto* check = instruction.as<CheckIndex>()) {
    return fmt::format("check {}i{} < {} at site {}", check->negative == NegativeIndex::kError ? "0 <= " : "",
                       check->variable, check->extent, check->site);
  }
  if (const auto* fold = instruction.as<Fold>())
    return fmt::format("fold {}", info_of(combiner_of(fold->reduction)).name);
  if (const auto* store = instruction.as<Store>()) {
    return fmt::format("store b{}[{}]{}", store->buffer, store->offset,
                       store->once_per_row     ? " once per row"
                       : store->keeps_greatest ? " if greater"
                                               : "");
  }
  const int part = instruction.as<Accumulated>()->part;
  return part == 0 ? "accumulated" : fmt::format("accumulated {}", part);
}

std::string program_text(const ScalarProgram& program, char prefix) {
  std::string text;
  for (size_t i = 0; i < program.size(); ++i) {
    const Instruction& instruction = program[i];
    text += fmt::format("  {}{}: {} = {}", prefix, i, name_of(instruction.dtype), operation_text(instruction));
    for (const int operand : instruction.operands) text += fmt::format(" {}{}", prefix, operand);
    text += '\n';
  }
  return text;
}

Dim sum_over(const std::vector<BoundRegion>& members, Dim (Region::*measure)() const) {
  Dim total = 0;
  for (const BoundRegion& member : members) total = total + (member.region.*measure)();
  return total;
}

}  // namespace

const Dim* Instruction::expression() const {
  if (const auto* load = as<Load>()) return &load->offset;
  if (const auto* store = as<Store>()) return &store->offset;
  if (const auto* position = as<Position>()) return &position->value;
  return is<IsNegative>() ? &as<IsNegative>()->value : nullptr;
}

Dim Region::flops() const {
  if (anchor == Anchor::kMatMul) {
    return 2 * product(domain) * products_per_point * depth + (prologue.empty() ? 0 : prologue.front().flops());
  }
  if (anchor == Anchor::kAttention) return 2 * domain[0] * domain[1] * keys * (depth + domain[2]);
  if (cache) {
    const Dim seen = cache->spec.window > 0 ? min(domain[1], cache->spec.window) : domain[1];
    return 2 * product(domain) * (seen + 1);
  }
  if (anchor == Anchor::kPack) return sum_over(members, &Region::flops);
  int64_t operations = 0;
  for (const Instruction& instruction : body) operations += instruction.is<Apply>() || instruction.is<Fold>() ? 1 : 0;
  return product(domain) * operations;
}

Dim Region::bytes() const {
  if (anchor == Anchor::kPack) return sum_over(members, &Region::bytes);
  if (cache) {
    // How much the cache already holds is known only at run time.
    const Dim of_a_head = floor_div(product(domain), cache->heads) * size_of(matrix_type());
    return of_a_head * (2 * cache->heads + 4 * cache->key_heads);
  }
  // A buffer may be read only in part, as an embedding table is, or many times over, as a bias is.
  std::vector<Dim> touched(buffers.size());
  const auto touch = [&](int buffer, Dim count) { touched[buffer] = touched[buffer] + count; };
  for (const Matrix& matrix : matrices) {
    if (!buffers[matrix.buffer].is_internal) touch(matrix.buffer, product(buffers[matrix.buffer].type.shape));
  }
  for (const Region& rows : prologue) {
    for (const Instruction& instruction : rows.body) {
      if (const auto* load = instruction.as<Load>()) touch(load->buffer, product(rows.domain));
    }
  }
  for (const int buffer : {packed ? packed->scales : -1, packed ? packed->zeros : -1}) {
    if (buffer >= 0) touch(buffer, product(buffers[buffer].type.shape));
  }
  for (const Instruction& instruction : score) {
    if (const auto* load = instruction.as<Load>()) touch(load->buffer, domain[0] * domain[1] * keys);
  }
  for (const Instruction& instruction : body) {
    if (const auto* load = instruction.as<Load>()) touch(load->buffer, product(domain));
    if (const auto* store = instruction.as<Store>()) touch(store->buffer, product(domain));
  }
  Dim total = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    total = total + min(touched[i], product(buffers[i].type.shape)) * size_of(buffers[i].type.dtype);
  }
  return total;
}

std::vector<int> needed_by(const ScalarProgram& program, const std::vector<int>& roots,
                           const std::vector<bool>& given) {
  std::vector<bool> wanted(program.size());
  for (const int root : roots) wanted[root] = true;
  std::vector<int> needed;
  for (auto i = static_cast<int>(program.size()); i-- > 0;) {
    if (!wanted[i] || (!given.empty() && given[i])) continue;
    needed.push_back(i);
    for (const int operand : program[i].operands) wanted[operand] = true;
  }
  return {needed.rbegin(), needed.rend()};
}

std::vector<int> stores_of(const ScalarProgram& program) {
  std::vector<int> stores;
  for (int i = 0; i < std::ssize(program); ++i) {
    if (program[i].is<Store>()) stores.push_back(i);
  }
  return stores;
}

std::string to_text(const Region& region) {
  constexpr std::array kAnchors{"pointwise", "reduce",           "scan",   "matmul", "attention",
                                "pack",      "cached attention", "scatter"};
  std::string text =
      region.anchor == Anchor::kPack
          ? fmt::format("pack of {}", region.members.size())
          : fmt::format("{} over {}", kAnchors[static_cast<size_t>(region.anchor)], to_string(region.domain));
  if (!region.matrices.empty()) text += fmt::format(", depth {}, as {}", region.depth, name_of(region.product_type));
  if (region.anchor == Anchor::kAttention) text += fmt::format(", {} keys", region.keys);
  constexpr std::array kZeroedRows{"\n", ", zeros for masked rows\n", ", zeros for NaN rows\n"};
  if (region.is_narrowed) text += ", narrowed";
  text += kZeroedRows[static_cast<size_t>(region.zeroed_rows)];
  for (size_t i = 0; i < region.buffers.size(); ++i) {
    const RegionBuffer& buffer = region.buffers[i];
    const char* role = buffer.is_internal  ? "internal"
                       : buffer.is_state   ? "state"
                       : buffer.is_written ? "written"
                       : buffer.is_weight  ? "weight"
                                           : "read";
    text += fmt::format("  b{}: {} {}\n", i, to_string(buffer.type), role);
  }
  for (const Matrix& matrix : region.matrices) {
    text += fmt::format("  matrix b{}[{}], strides {} and {}\n", matrix.buffer, matrix.base, matrix.row_stride,
                        matrix.column_stride);
  }
  if (const std::optional<PackedWeight>& packed = region.packed) {
    text += fmt::format("  packed as {}, scales b{}{}\n", to_string(packed->format), packed->scales,
                        packed->zeros < 0 ? "" : fmt::format(", zeros b{}", packed->zeros));
  }
  if (region.products_per_point > 1) text += fmt::format("  {} products for each point\n", region.products_per_point);
  if (const std::optional<RegionCache>& cache = region.cache) {
    text += fmt::format("  {}, {} heads on {}, places b{}\n", to_string(cache->spec), cache->heads, cache->key_heads,
                        cache->places);
  }
  for (size_t i = 0; i < region.new_tokens.size(); ++i) text += program_text(region.new_tokens[i], "qkw"[i]);
  for (const Region& prologue : region.prologue) text += program_text(prologue.body, 'p');
  for (const auto& [member, buffers] : region.members)
    text += fmt::format("on b{}: {}", join(buffers, ", b"), to_text(member));
  return text + program_text(region.score, 's') + program_text(region.body, 'v');
}

}  // namespace braze
