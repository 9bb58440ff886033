// A gated activation reads the products of two weights whose columns have been interleaved. It has half as many points
// as the matmul, so it can't be an ordinary epilogue: instead the matmul gives each of its points two products.
#include <algorithm>
#include <array>

#include "braze/fusion/merging.h"

namespace braze {
namespace {

constexpr int kParts = 2;

// The merged region's domain, and where its point lies in the domains of the two that it is made of.
class PairedDomain {
 public:
  explicit PairedDomain(const Link& link)
      : shape_(link.writer.region.domain), stored_at_(link.store().as<Store>()->offset) {
    shape_[2] = floor_div(shape_[2], kParts);
  }

  const Shape& shape() const { return shape_; }

  Index in_matmul(int part) const {
    Index index = identity_index(shape_);
    index[2] = index[2] * kParts + part;
    return index;
  }

  Index in_pointwise() const { return {linearize(identity_index(shape_), shape_)}; }

  // Which of the point's products a load of the matmul's result reads, if either.
  std::optional<int> part_read_by(const Instruction& load) const {
    const Dim offset = substitute_indices(load.as<Load>()->offset, in_pointwise());
    const bool is_guarded = !load.operands.empty();
    for (int part = 0; part < kParts && !is_guarded; ++part) {
      if (offset == substitute_indices(stored_at_, in_matmul(part))) return part;
    }
    return std::nullopt;
  }

 private:
  Shape shape_;
  Dim stored_at_;
};

std::optional<std::string> why_not_paired(const Link& link) {
  const Region& region = link.writer.region;
  if (stores_of(region.body).size() > 1) return "it stores several tensors";
  if (link.is_shared) return link.is_output ? "its result is an output" : "several launches read its result";
  if (!region.fault_sites.empty()) return "it checks indices";
  if (region.products_per_point() > 1) return "its columns are paired already";
  if (!exact_div(region.domain[2], kParts) || product(region.domain) != link.reader.region.domain[0] * kParts) {
    return "its reader doesn't have one element for each two of its columns";
  }
  const PairedDomain domain(link);
  const auto reads_elsewhere = [&](const Instruction& instruction) {
    return link.is_loaded_by(instruction) && !domain.part_read_by(instruction);
  };
  if (std::ranges::any_of(link.reader.region.body, reads_elsewhere)) return "its reader takes other columns than pairs";
  return std::nullopt;
}

// Appends the matmul's own epilogue for one of the products, and returns what it would have stored.
int append_part(ScalarProgram& body, const Region& region, const PairedDomain& domain, int part) {
  const Instruction& store = region.body[stores_of(region.body).front()];
  std::vector<int> new_ids(region.body.size());
  for (const int id : needed_by(region.body, store.operands)) {
    new_ids[id] = append_at(body, region.body[id], new_ids, domain.in_matmul(part));
    if (auto* product = std::get_if<Accumulated>(&body.back().op)) product->part = part;
  }
  // A store to another type than the product's stands for a cast that the model asked for.
  if (!is_half(store.dtype) || store.dtype == region.matmul().product_type) return new_ids[store.operands[0]];
  return append_at(body, {Apply{Function::kCast}, store.dtype, store.operands, store.origins}, new_ids, {});
}

BoundRegion paired(const Link& link) {
  const PairedDomain domain(link);
  auto [region, pointwise, storages] = JoinedRegions(link);
  ScalarProgram body;
  std::array<std::optional<int>, kParts> parts;
  std::vector<int> new_ids;
  for (size_t id = 0; id < pointwise.body.size(); ++id) {
    const Instruction& instruction = pointwise.body[id];
    if (!link.is_loaded_by(link.reader.region.body[id])) {
      new_ids.push_back(append_at(body, instruction, new_ids, domain.in_pointwise()));
      continue;
    }
    const int part = domain.part_read_by(instruction).value();
    if (!parts[part]) parts[part] = append_part(body, region, domain, part);
    new_ids.push_back(*parts[part]);
    body[new_ids.back()].origins = merge_origins(body[new_ids.back()].origins, instruction.origins);
  }
  region.domain = domain.shape();
  region.matmul().products_per_point = kParts;
  region.body = std::move(body);
  region.fault_sites = std::move(pointwise.fault_sites);
  region.name += "+" + pointwise.name;
  region.buffers.pop_back();
  storages.pop_back();
  return {std::move(region), std::move(storages)};
}

}  // namespace

FusedGraph pair_columns(const Graph& graph, FusedGraph fused) {
  return merge_links(graph, std::move(fused), {&Region::is<MatMul>, &Region::is<Pointwise>, why_not_paired, paired});
}

}  // namespace braze
