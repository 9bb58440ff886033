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
    return fmt::format("check {}i{} < {} at site {}",
                       std::array{"", "0 <= ", "trusted "}[static_cast<size_t>(check->negative)], check->variable,
                       check->extent, check->site);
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

// In each head. How tokens are shared among sequences, and what a cache holds, is known only at run time. The least
// work is with equal shares and an empty cache.
Dim least_scores(const Region& region) {
  const Attention& attention = region.attention();
  const Dim rows = floor_div(region.domain[1], max(region.sequences(), 1));
  const Dim keys = attention.cu_seqlens ? rows : attention.keys;
  // Each limit cuts a corner off the scores, as far as that lies within them.
  const auto triangle = [](Dim side) { return floor_div(max(side, 0) * (max(side, 0) + 1), 2); };
  const auto corner = [&](Dim side) { return triangle(side) - triangle(side - rows) - triangle(side - keys); };
  Dim scores = rows * keys;
  if (attention.band.after) scores = scores - corner(rows - 1 - *attention.band.after);
  if (attention.band.before) scores = scores - corner(keys - 1 - *attention.band.before);
  return region.sequences() * max(scores, 0);
}

std::string heading(const Region& region) {
  if (const auto* fusion = region.as<HorizontalFusion>()) {
    return fmt::format("horizontal fusion of {}\n", fusion->members.size());
  }
  constexpr std::array kKinds{"pointwise", "reduce", "scan", "scatter", "matmul", "attention", "delta rule", "route"};
  std::string text = fmt::format("{} over {}", kKinds.at(region.kind.index()), to_string(region.domain));
  if (region.multiplies_matrices()) {
    const DType product_type = region.is<MatMul>() ? region.matmul().product_type : region.matrix_type();
    text += fmt::format(", depth {}, as {}", region.depth(), name_of(product_type));
  }
  if (const auto* attention = region.as<Attention>()) {
    constexpr std::array kZeroedRows{"", ", zeros for masked rows", ", zeros for NaN rows"};
    text += fmt::format(", {} keys{}{}{}", attention->keys, to_string(attention->band),
                        attention->is_narrowed ? ", narrowed" : "",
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
  if (matmul.groups > 0) text += fmt::format("  {} groups, ending at b{}\n", matmul.groups, matmul.group_ends);
  for (const Region& prologue : matmul.prologue) text += program_text(prologue.body, 'p');
  return text;
}

std::string details(const Attention& attention) {
  std::string text = attention.cu_seqlens ? fmt::format("  cu_seqlens b{}\n", *attention.cu_seqlens) : "";
  if (const auto* paged = std::get_if<PagedOperands>(&attention.operands)) {
    text += fmt::format("  kv_lengths b{}, block_table b{}\n", paged->kv_lengths, paged->block_table);
    for (size_t i = 0; i < paged->new_tokens.size(); ++i)
      text += program_text(paged->head_terms[i], 't') + program_text(paged->new_tokens[i], "qkw"[i]);
  }
  return text + program_text(attention.score, 's') + program_text(attention.sink, 'z');
}

std::string details(const DeltaRule& rule) {
  return fmt::format("  of b{}, into b{}, with {} key heads of {} and snapshots b{} each {} tokens\n",
                     join(rule.operands, ", b"), rule.result, rule.key_heads, rule.key_size, rule.snapshots,
                     rule.page_tokens);
}

std::string details(const Route& route) {
  return fmt::format("  of b{}, into b{}, to {} each\n", route.logits, route.result, route.choices);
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

const PagedOperands* Region::paged() const {
  return is<Attention>() ? std::get_if<PagedOperands>(&attention().operands) : nullptr;
}

std::vector<Matrix> Region::matrices() const {
  if (is<MatMul>()) return {matmul().left, matmul().right};
  if (!is<Attention>()) return {};
  if (paged() != nullptr) return {{paged()->cache, 0, depth(), 1}};
  const auto& [q, k, v] = std::get<StoredOperands>(attention().operands);
  return {q, k, v};
}

std::vector<const ScalarProgram*> Region::programs() const {
  std::vector<const ScalarProgram*> all{&body};
  if (const Region* rows = prologue()) all.push_back(&rows->body);
  if (is<Attention>()) all.insert(all.end(), {&attention().score, &attention().sink});
  if (paged() != nullptr) {
    for (const ScalarProgram& program : paged()->new_tokens) all.push_back(&program);
    for (const ScalarProgram& program : paged()->head_terms) all.push_back(&program);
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
  if (is<Attention>()) return 2 * domain[0] * least_scores(*this) * (depth() + domain[2]);
  if (const auto* rule = as<DeltaRule>()) return 7 * product(domain) * rule->key_size;
  if (const auto* route = as<Route>()) return product(domain) * route->choices;
  if (const auto* fusion = as<HorizontalFusion>()) return sum_over(*fusion, &Region::flops);
  int64_t operations = 0;
  for (const Instruction& instruction : body) operations += instruction.is<Apply>() || instruction.is<Fold>() ? 1 : 0;
  return product(domain) * operations;
}

Dim Region::bytes() const {
  if (const auto* fusion = as<HorizontalFusion>()) return sum_over(*fusion, &Region::bytes);
  if (paged() != nullptr) {
    const Dim key_heads = buffers[paged()->cache].type.shape[2];
    return (2 * domain[0] + 4 * key_heads) * domain[1] * depth() * size_of(matrix_type());
  }
  const auto size = [&](int buffer) {
    return product(buffers[buffer].type.shape) * size_of(buffers[buffer].type.dtype);
  };
  if (const auto* route = as<Route>()) return size(route->logits) + size(route->result);
  if (const auto* rule = as<DeltaRule>()) {
    const Dim sequences = buffers[rule->operands.back()].type.shape[0];
    const Dim snapshot = domain[1] * buffers[rule->snapshots].type.shape[2] * size_of(DType::kF32);
    return size(rule->operands.front()) + size(rule->result) + 2 * sequences * snapshot;
  }
  // A buffer may be read only in part, as an embedding table is, or many times over, as a bias is.
  std::vector<Dim> touched(buffers.size());
  const auto touch = [&](int buffer, Dim count) { touched[buffer] = touched[buffer] + count; };
  // Of a grouped matmul's weights, as if each row had a group of its own.
  const auto touch_operand = [&](int buffer) {
    const Dim all = product(buffers[buffer].type.shape);
    const bool is_shared_out = is_grouped() && buffers[buffer].is_weight;
    touch(buffer, is_shared_out ? floor_div(all, matmul().groups) * min(domain[1], matmul().groups) : all);
  };
  for (const Matrix& matrix : matrices()) {
    if (prologue() == nullptr || matrix.buffer != matmul().left.buffer) touch_operand(matrix.buffer);
  }
  const auto touch_loads = [&](const ScalarProgram& program, Dim points) {
    for (const Instruction& instruction : program) {
      if (const auto* load = instruction.as<Load>()) touch(load->buffer, points);
    }
  };
  if (const PackedWeight* weight = packed()) {
    for (const int buffer : {weight->scales, weight->zeros}) {
      if (buffer >= 0) touch_operand(buffer);
    }
  }
  if (const Region* rows = prologue()) touch_loads(rows->body, product(rows->domain));
  if (is<Attention>()) touch_loads(attention().score, domain[0] * least_scores(*this));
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
