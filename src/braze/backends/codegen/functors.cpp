#include "braze/backends/codegen/functors.h"

#include <algorithm>
#include <array>

#include "braze/backends/codegen/program_printer.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// A row is swept once for each level of folds: a value's pass is the first in which all the folds behind it are done.
class RowPrinter {
 public:
  RowPrinter(KernelWriter& writer, const Region& region, int lanes, int slots, RowLoads loads)
      : body_(region.body),
        buffers_(region.buffers),
        printer_(writer, body_, 1, region.domain[1], lanes),
        is_scan_(region.is<Scan>()),
        lanes_(lanes),
        slots_(slots),
        loads_(loads),
        done_(body_.size()) {
    for (const Instruction& instruction : body_) {
      const Dim* expression = instruction.expression();
      bool per_element = expression != nullptr && expression->uses_index(1);
      int pass = 0;
      for (const int operand : instruction.operands) {
        per_element |= per_element_[operand];
        pass = std::max(pass, pass_[operand]);
      }
      if (const auto* store = instruction.as<Store>()) per_element = !store->once_per_row;
      per_element_.push_back(instruction.is<Fold>() ? is_scan_ : per_element);
      pass_.push_back(pass + (instruction.is<Fold>() ? 1 : 0));
    }
  }

  std::string print() {
    std::string text = slots_ > 0 ? kept_declarations() : "";
    text += fetches(true);
    text += "    row.begin();\n";
    text += fetches(false);
    for (int pass = 0; pass <= std::ranges::max(pass_); ++pass) text += row_statements(pass) + sweep(pass);
    return text;
  }

  const std::vector<int>& early_reads() const { return early_reads_; }

 private:
  // All of a row's loads start together, so that they wait for memory once and not once in each pass.
  std::string fetches(bool of_weights) {
    constexpr int kMaxFetchedVectors = 12;
    std::string declarations;
    std::string loop;
    const std::vector<int> first_pass = swept_in(0, done_);
    std::vector<int> loads = select([&](int id) { return slots_ > 0 && printer_.is_fetchable(id); });
    if (loads_ == RowLoads::kAlone || std::ssize(loads) * slots_ > kMaxFetchedVectors) {
      std::erase_if(loads, [&](int id) { return std::ranges::count(first_pass, id) == 0; });
    }
    for (const int id : loads) {
      const int buffer = body_[id].as<Load>()->buffer;
      if (buffers_[buffer].is_weight != of_weights) continue;
      if (of_weights) early_reads_.push_back(buffer);
      const auto [type, value] = printer_.fetch(id, fmt::format("fetched{}[slot]", id),
                                                loads_ == RowLoads::kStreamed && body_[id].expression()->uses_index(0));
      declarations += fmt::format("    {} fetched{}[{}];\n", type, id, slots_);
      loop += fmt::format("      fetched{}[slot] = {};\n", id, value);
    }
    return declarations + for_each(loop);
  }

  static std::string for_each(const std::string& statements) {
    return statements.empty() ? ""
                              : "    row.for_each([&](int slot, i64 i1) BRAZE_INLINE {\n" + statements + "    });\n";
  }

  std::vector<int> select(const auto& predicate) const {
    std::vector<int> ids;
    for (int id = 0; id < std::ssize(body_); ++id) {
      if (predicate(id)) ids.push_back(id);
    }
    return ids;
  }

  std::vector<int> folds_in(int pass) const {
    return select([&](int id) { return body_[id].is<Fold>() && pass_[id] == pass + 1; });
  }

  // The per-element instructions that a pass runs, given those in `available`.
  std::vector<int> swept_in(int pass, std::vector<bool> available) const {
    std::vector<int> roots =
        select([&](int id) { return body_[id].is<Store>() && per_element_[id] && pass_[id] == pass; });
    for (const int fold : folds_in(pass)) roots.push_back(body_[fold].operands[0]);
    for (size_t id = 0; id < body_.size(); ++id) available[id] = available[id] || !per_element_[id];
    return needed_by(body_, roots, available);
  }

  std::string kept_declarations() {
    std::vector<bool> earlier(body_.size());
    std::vector<bool> crosses(body_.size());
    for (int pass = 0; pass <= std::ranges::max(pass_); ++pass) {
      std::vector<int> readers = swept_in(pass, earlier);
      const size_t swept = readers.size();
      std::ranges::copy(folds_in(pass), std::back_inserter(readers));
      for (const int id : readers) {
        for (const int operand : body_[id].operands) crosses[operand] = crosses[operand] || earlier[operand];
      }
      for (size_t i = 0; i < swept; ++i) earlier[readers[i]] = true;
    }
    std::string text;
    for (const int id : select([&](int i) { return crosses[i]; })) text += "    " + printer_.keep(id, slots_) + "\n";
    return text;
  }

  std::string row_statements(int pass) {
    std::string text;
    for (const int id : select([&](int i) { return pass_[i] == pass; })) {
      if (body_[id].is<Fold>() && is_scan_) {
        text += fmt::format("    auto running{0} = row.prefix(total{0});\n", id);
      } else if (body_[id].is<Fold>()) {
        text += fmt::format("    const {0} v{1} = row.fold(total{1});\n", name_of(body_[id].dtype), id);
      } else if (!per_element_[id]) {
        text += printer_.statements({id}, body_[id].is<Store>() ? "    if (row.is_leader()) " : "    ");
      }
    }
    return text;
  }

  std::string sweep(int pass) {
    constexpr std::array<std::string_view, 4> kFolds{"Sum", "Product", "Least", "Greatest"};
    std::string before;
    std::string loop;
    std::vector<int> unprinted;
    for (const int id : swept_in(pass, done_)) {
      done_[id] = slots_ > 0;
      if (!body_[id].is<Fold>()) {
        unprinted.push_back(id);
        continue;
      }
      loop += printer_.statements(std::exchange(unprinted, {}), "      ");
      loop += fmt::format("      const {0} v{1} = running{1}.add(0, {2});\n", name_of(body_[id].dtype), id,
                          printer_.value(body_[id].operands[0]));
    }
    loop += printer_.statements(unprinted, "      ");
    for (const int id : folds_in(pass)) {
      const std::string_view fold = kFolds[static_cast<size_t>(body_[id].as<Fold>()->reduction)];
      before += fmt::format("    Total<op::{}, {}, {}> total{};\n", fold, name_of(body_[id].dtype), lanes_, id);
      loop += fmt::format("      BRAZE_LANES({}) total{}.add(lane, {});\n", lanes_, id,
                          printer_.value(body_[id].operands[0]));
    }
    return before + for_each(loop);
  }

  const ScalarProgram& body_;
  const std::vector<RegionBuffer>& buffers_;
  ProgramPrinter printer_;
  bool is_scan_;
  int lanes_;
  int slots_;
  RowLoads loads_;
  std::vector<bool> per_element_;
  std::vector<int> pass_;
  std::vector<bool> done_;
  std::vector<int> early_reads_;
};

bool has_fp8_pairs(const Region& region) { return region.is<MatMul>() && region.matmul().has_fp8_pairs; }

std::string whole_body(KernelWriter& writer, int axis, int lanes) {
  const Region& region = writer.region();
  ProgramPrinter printer(writer, region.body, axis, region.domain[axis], lanes);
  return printer.statements(needed_by(region.body, stores_of(region.body)), "    ");
}

void write_packed_operand(KernelWriter& writer, const PackedWeight& packed) {
  constexpr std::array<std::string_view, 3> kZeros{"kMiddle", "kWhole", "kFractional"};
  const Region& region = writer.region();
  const auto type_of = [&](int buffer) { return buffer < 0 ? "u8" : name_of(region.buffers[buffer].type.dtype); };
  const std::array buffers{writer.read_buffer(region.matmul().right.buffer), writer.read_buffer(packed.scales),
                           packed.zeros < 0 ? "nullptr" : writer.read_buffer(packed.zeros)};
  writer.add_member(
      fmt::format("  using Weights = PackedMatrix<{}, {}, Zeros::{}, {}, {}{}>;\n"
                  "  BRAZE_FN Weights right(i64 i0) const {{ return {{{}, {}}}; }}\n",
                  packed.format.bits, packed.format.group, kZeros[static_cast<size_t>(packed.format.zeros)],
                  type_of(packed.scales), type_of(packed.zeros), packed.format.is_float ? ", true" : "", join(buffers),
                  writer.integer(ceil_div(region.weight_columns(), kStripChannels))));
}

void write_operands(KernelWriter& writer, int lanes) {
  const Region& region = writer.region();
  const MatMul& matmul = region.matmul();
  write_product_sizes(writer);
  writer.add_member(
      fmt::format("  static constexpr int kLanes = {};\n  static constexpr bool kHasPackedWeights = {};\n", lanes,
                  matmul.packed.has_value()));
  writer.add_member(fmt::format("  static constexpr int kGroups = {};\n", matmul.groups));
  if (matmul.groups > 0) writer.add_pointer("group_ends", writer.read_buffer(matmul.group_ends));
  if (matmul.packed) write_packed_operand(writer, *matmul.packed);
  if (region.prologue() == nullptr) write_matrix(writer, "left", matmul.left);  // or it is staged
  if (!matmul.packed) write_matrix(writer, "right", matmul.right);
}

void write_finish(KernelWriter& writer, std::string_view more_parameters, const std::string& statements) {
  writer.add_member(
      fmt::format("  BRAZE_FN void finish(i64 i0, i64 i1, i64 i2, const Accumulator* accumulated{}) const {{\n{}  }}\n",
                  more_parameters, statements));
}

}  // namespace

void write_pointwise(KernelWriter& writer, int lanes) {
  writer.add_size("vectors", floor_div(writer.region().domain[0], lanes));
  writer.add_member("  BRAZE_FN void operator()(i64 i0) const {\n" + whole_body(writer, 0, lanes) + "  }\n");
}

std::vector<int> write_rows(KernelWriter& writer, int lanes, int slots, RowLoads loads) {
  RowPrinter printer(writer, writer.region(), lanes, slots, loads);
  writer.add_size("rows", writer.region().domain[0]);
  writer.add_size("vectors", floor_div(writer.region().domain[1], lanes));
  writer.add_member(
      "  template <class Row>\n  BRAZE_FN void operator()(Row& row) const {\n    const i64 i0 = row.index;\n" +
      printer.print() + "  }\n");
  return printer.early_reads();
}

std::vector<int> write_prologue(KernelWriter& writer, Region rows, int lanes, int slots) {
  // Every block runs it, and what other launches read is stored by the one whose index 2 is 0.
  ScalarProgram body{{IsNegative{Dim::index(2, kMaxExtent) - 1}, DType::kBool}};
  std::vector<int> new_ids;
  const auto staged = static_cast<int>(rows.buffers.size());
  for (Instruction step : rows.body) {
    for (int& operand : step.operands) operand = new_ids[operand];
    new_ids.push_back(static_cast<int>(body.size()));
    if (const auto* store = step.as<Store>()) {
      if (store->buffer == writer.region().matmul().left.buffer)
        body.push_back({Store{staged, Dim::index(1, rows.domain[1])}, step.dtype, step.operands});
      if (rows.buffers[store->buffer].is_internal) continue;
      step.operands.push_back(0);
    }
    body.push_back(std::move(step));
  }
  rows.body = std::move(body);
  writer.redirect(staged, "staged");
  RowPrinter printer(writer, rows, lanes, slots, RowLoads::kTogether);
  writer.add_size("vectors", floor_div(rows.domain[1], lanes));
  writer.add_member(
      "  template <class Row>\n  BRAZE_FN void stage(Row& row, i64 i2, Operand* staged) const {\n"
      "    const i64 i0 = row.index;\n" +
      printer.print() + "  }\n");
  return printer.early_reads();
}

int matmul_lanes(const Region& region, int most, int64_t vector_bytes) {
  const int products = region.products_per_point();
  return widest_vector(region.body, region.domain[2], most / products, vector_bytes) * products;
}

void write_matmul(KernelWriter& writer, int lanes) {
  write_operands(writer, lanes);
  write_finish(writer, "", whole_body(writer, 2, lanes / writer.region().products_per_point()));
}

Dim row_slots(const Region& region, int64_t tile_rows) {
  const int64_t groups = region.matmul().groups;
  return groups == 0 ? ceil_div(region.domain[1], tile_rows) : floor_div(region.domain[1], tile_rows) + groups;
}

void write_pipelined_matmul(KernelWriter& writer, int lanes) {
  const Region& region = writer.region();
  write_operands(writer, lanes);
  ProgramPrinter printer(writer, region.body, 2, region.domain[2], lanes / region.products_per_point());
  const std::vector<int> needed = needed_by(region.body, stores_of(region.body));
  std::string fields;
  std::string values;
  for (const int id : needed) {
    if (!printer.is_fetchable(id) && !printer.is_fetchable_element(id)) continue;
    const auto [type, value] = printer.fetch(id, fmt::format("fetched.v{}", id));
    fields += fmt::format("    {} v{};\n", type, id);
    values += fmt::format("\n        {},", value);
  }
  writer.add_member(
      fmt::format("  struct Fetched {{\n{}  }};\n  BRAZE_FN Fetched fetch(i64 i0, i64 i1, i64 i2) const {{\n"
                  "    return {{{}}};\n  }}\n",
                  fields, values));
  write_finish(writer, ", const Fetched& fetched", printer.statements(needed, "    "));
}

void write_product_sizes(KernelWriter& writer) {
  const Region& region = writer.region();
  writer.add_member(fmt::format("  using Operand = {};\n  using Accumulator = {};\n",
                                has_fp8_pairs(region) ? "e4m3x2" : name_of(region.matrix_type()),
                                name_of(compute_type(region.matrix_type()))));
  writer.add_size("batches", region.domain[0]);
  writer.add_size("rows", region.domain[1]);
  writer.add_size("columns", region.columns());
  writer.add_size("depth", region.depth());
}

void write_matrix(KernelWriter& writer, std::string_view name, const Matrix& matrix) {
  std::array parts{writer.read_buffer(matrix.buffer), writer.integer(matrix.base), writer.integer(matrix.row_stride),
                   writer.integer(matrix.column_stride)};
  if (has_fp8_pairs(writer.region())) parts[0] = fmt::format("reinterpret_cast<const Operand*>({})", parts[0]);
  writer.add_member(fmt::format("  BRAZE_FN Matrix<Operand> {}(i64 i0) const {{ return {{{} + ({}), {}, {}}}; }}\n",
                                name, parts[0], parts[1], parts[2], parts[3]));
}

void write_epilogue(KernelWriter& writer, int lanes) {
  writer.add_member(fmt::format("  static constexpr int kLanes = {};\n", lanes));
  write_finish(writer, "", whole_body(writer, 2, lanes));
}

}  // namespace braze
