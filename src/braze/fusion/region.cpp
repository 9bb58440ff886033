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

Dim sum_over(const HorizontalFusion& fusion, Dim (Region::*measure)() const) {
  Dim total = 0;
  for (const BoundRegion& member : fusion.members) total = total + (member.region.*measure)();
  return total;
}

std::string heading(const Region& region) {
  if (const auto* fusion = region.as<HorizontalFusion>()) {
    return fmt::format("horizontal fusion of {}\n", fusion->members.size());
  }
  constexpr std::array kKinds{"pointwise", "reduce", "scan", "scatter", "matmul", "attention", "cached attention"};
  std::string text = fmt::format("{} over {}", kKinds.at(region.kind.index()), to_string(region.domain));
  if (region.multiplies_matrices()) {
    const DType product_type = region.is<MatMul>() ? region.matmul().product_type : region.matrix_type();
    text += fmt::format(", depth {}, as {}", region.depth(), name_of(product_type));
  }
  if (const auto* attention = region.as<Attention>()) {
    constexpr std::array kZeroedRows{"", ", zeros for masked rows", ", zeros for NaN rows"};
    text += fmt::format(", {} keys{}{}", attention->keys, attention->is_narrowed ? ", narrowed" : "",
                        kZeroedRows[static_cast<size_t>(attention->zeroed_rows)]);
  }
  return text + '\n';
}

// What a kind has beyond its heading and its matrices.
std::string details(const auto& /*kind*/) { return ""; }

std::string details(const MatMul& matmul) {
  std::string text;
  if (const std::optional<PackedWeight>& packed = matmul.packed) {
    text += fmt::format("  packed as {}, scales b{}{}\n", to_string(packed->format), packed->scales,
                        packed->zeros < 0 ? "" : fmt::format(", zeros b{}", packed->zeros));
  }
  if (matmul.products_per_point > 1) text += fmt::format("  {} products for each point\n", matmul.products_per_point);
  for (const Region& prologue : matmul.prologue) text += program_text(prologue.body, 'p');
  return text;
}

std::string details(const Attention& attention) { return program_text(attention.score, 's'); }

std::string details(const CachedAttention& cached) {
  std::string text = fmt::format("  {}, {} heads on {}, places b{}\n", to_string(cached.spec), cached.heads,
                                 cached.key_heads, cached.places);
  for (size_t i = 0; i < cached.new_tokens.size(); ++i) text += program_text(cached.new_tokens[i], "qkw"[i]);
  return text;
}

std::string details(const HorizontalFusion& fusion) {
  return join(fusion.members, "", [](const BoundRegion& member) {
    return fmt::format("on b{}: {}", join(member.storages, ", b"), to_text(member.region));
  });
}

}  // namespace

const Dim* Instruction::expression() const {
  if (const auto* load = as<Load>()) return &load->offset;
  if (const auto* store = as<Store>()) return &store->offset;
  if (const auto* position = as<Position>()) return &position->value;
  return is<IsNegative>() ? &as<IsNegative>()->value : nullptr;
}

const PackedWeight* Region::packed() const {
  const auto* product = as<MatMul>();
  return product != nullptr && product->packed ? &*product->packed : nullptr;
}

const Region* Region::prologue() const {
  return is<MatMul>() && !matmul().prologue.empty() ? &matmul().prologue.front() : nullptr;
}

std::vector<Matrix> Region::matrices() const {
  if (is<MatMul>()) return {matmul().left, matmul().right};
  if (is<Attention>()) return {attention().q, attention().k, attention().v};
  if (is<CachedAttention>()) return {{cached_attention().cache, 0, depth(), 1}};
  return {};
}

std::vector<const ScalarProgram*> Region::programs() const {
  std::vector<const ScalarProgram*> all{&body};
  if (const Region* rows = prologue()) all.push_back(&rows->body);
  if (is<Attention>()) all.push_back(&attention().score);
  if (is<CachedAttention>()) {
    for (const ScalarProgram& program : cached_attention().new_tokens) all.push_back(&program);
  }
  if (const auto* fusion = as<HorizontalFusion>()) {
    for (const BoundRegion& member : fusion->members) all.push_back(&member.region.body);
  }
  return all;
}

Dim Region::flops() const {
  if (is<MatMul>()) {
    return 2 * product(domain) * products_per_point() * depth() + (prologue() != nullptr ? prologue()->flops() : 0);
  }
  if (is<Attention>()) return 2 * domain[0] * domain[1] * keys() * (depth() + domain[2]);
  if (const auto* cached = as<CachedAttention>()) {
    const Dim seen = cached->spec.window > 0 ? min(domain[1], cached->spec.window) : domain[1];
    return 2 * product(domain) * (seen + 1);
  }
  if (const auto* fusion = as<HorizontalFusion>()) return sum_over(*fusion, &Region::flops);
  int64_t operations = 0;
  for (const Instruction& instruction : body) operations += instruction.is<Apply>() || instruction.is<Fold>() ? 1 : 0;
  return product(domain) * operations;
}

Dim Region::bytes() const {
  if (const auto* fusion = as<HorizontalFusion>()) return sum_over(*fusion, &Region::bytes);
  if (const auto* cached = as<CachedAttention>()) {
    // How much the cache already holds is known only at run time.
    const Dim of_a_head = floor_div(product(domain), cached->heads) * size_of(matrix_type());
    return of_a_head * (2 * cached->heads + 4 * cached->key_heads);
  }
  // A buffer may be read only in part, as an embedding table is, or many times over, as a bias is.
  std::vector<Dim> touched(buffers.size());
  const auto touch = [&](int buffer, Dim count) { touched[buffer] = touched[buffer] + count; };
  for (const Matrix& matrix : matrices()) {
    if (!buffers[matrix.buffer].is_internal) touch(matrix.buffer, product(buffers[matrix.buffer].type.shape));
  }
  const auto touch_loads = [&](const ScalarProgram& program, Dim points) {
    for (const Instruction& instruction : program) {
      if (const auto* load = instruction.as<Load>()) touch(load->buffer, points);
    }
  };
  if (const PackedWeight* weight = packed()) {
    for (const int buffer : {weight->scales, weight->zeros}) {
      if (buffer >= 0) touch(buffer, product(buffers[buffer].type.shape));
    }
  }
  if (const Region* rows = prologue()) touch_loads(rows->body, product(rows->domain));
  if (is<Attention>()) touch_loads(attention().score, domain[0] * domain[1] * keys());
  touch_loads(body, product(domain));
  for (const int store : stores_of(body)) touch(body[store].as<Store>()->buffer, product(domain));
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
  std::string text = heading(region);
  for (size_t i = 0; i < region.buffers.size(); ++i) {
    const RegionBuffer& buffer = region.buffers[i];
    const char* role = buffer.is_internal  ? "internal"
                       : buffer.is_state   ? "state"
                       : buffer.is_written ? "written"
                       : buffer.is_weight  ? "weight"
                                           : "read";
    text += fmt::format("  b{}: {} {}\n", i, to_string(buffer.type), role);
  }
  for (const Matrix& matrix : region.matrices()) {
    text += fmt::format("  matrix b{}[{}], strides {} and {}\n", matrix.buffer, matrix.base, matrix.row_stride,
                        matrix.column_stride);
  }
  return text + std::visit([](const auto& kind) { return details(kind); }, region.kind) +
         program_text(region.body, 'v');
}

}  // namespace braze
