#include "braze/compiler/compare/matching.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "braze/graph/evaluate.h"

namespace braze {
namespace {

// Where the model has less than this it is a mask, whose size would hide every error in the elements beside it.
constexpr double kMasked = -1e4;
// What no 16-bit float is needed to hold: as a mask, it might as well be -inf.
constexpr double kMinusHuge = -1e30;

// A stored tensor as doubles, in rows.
struct Rows {
  Tensor values;
  DType stored_as = DType::kF32;

  int64_t width() const { return values.extents().empty() ? 1 : values.extents().back(); }
  int64_t height() const { return values.size() / width(); }
};

struct Fit {
  ValueId value = 0;
  Difference difference;
  // For choosing among candidates. An Inf where the candidate overflows counts for it, and any other against it.
  double distance = 0;
};

double relative_error(double squared_error, double squared_norm) {
  return squared_norm > 0 ? std::sqrt(squared_error / squared_norm) : squared_error > 0 ? 1 : 0;
}

// Of `value` to as many columns as it can fill, from `first` on.
Fit fit_columns(const Rows& rows, int64_t first, ValueId value, const Tensor& model) {
  const Tensor wanted = model.cast(DType::kF64);
  const int64_t width = model.size() / rows.height();
  const double limit = is_float(rows.stored_as) ? highest_float(rows.stored_as) : 0;
  Difference difference;
  double squared_error = 0;
  double squared_norm = 0;
  int64_t unexplained = 0;
  std::vector<std::pair<double, double>> row_sums;  // the same two
  for (int64_t row = 0, stride = rows.width(), height = rows.height(); row < height; ++row) {
    auto& [row_error, row_norm] = row_sums.emplace_back();
    for (int64_t column = 0; column < width; ++column) {
      const double got = rows.values.data<double>()[row * stride + first + column];
      const double want = wanted.data<double>()[row * width + column];
      if (!is_float(rows.stored_as)) {
        unexplained += got != want ? 1 : 0;
      } else if (std::isfinite(got) && std::isfinite(want)) {
        // Scaled down to the size of an ordinary element, so that its relative error still counts.
        const double scale = want <= kMasked && got <= kMasked ? -1 / want : 1;
        row_error += (got - want) * scale * (got - want) * scale;
        row_norm += want * scale * want * scale;
      } else if (got == want || (std::isnan(got) && std::isnan(want)) || (got <= kMinusHuge && want <= kMinusHuge)) {
        continue;
      } else if (std::isfinite(got)) {
        ++unexplained;
        if (got > kMasked) difference.row_error = 1;
      } else {
        ++(std::isnan(got) ? difference.nans
           : got > 0       ? difference.positive_infinities
                           : difference.negative_infinities);
        const bool overflows = std::isinf(got) && std::abs(want) > limit / 2 && (got > 0) == (want > 0);
        unexplained += overflows ? 0 : 1;
      }
    }
    squared_error += row_error;
    squared_norm += row_norm;
  }
  for (const auto& [row_error, row_norm] : row_sums) {
    const double norm = std::max(row_norm, squared_norm / static_cast<double>(rows.height()));
    difference.row_error = std::max(difference.row_error, relative_error(row_error, norm));
  }
  const double share = static_cast<double>(unexplained) / static_cast<double>(model.size());
  const double error = relative_error(squared_error, squared_norm);
  difference.error = difference.non_finite() > 0 ? error : std::max(error, share);
  return {value, difference, error + share};
}

// Columns 2j and 2j + 1 go back to column j of each half: see interleave_gates.
Rows deinterleaved(const Rows& rows) {
  Tensor result(DType::kF64, rows.values.extents());
  for (int64_t i = 0, width = rows.width(); i < result.size(); ++i) {
    const int64_t column = i % width;
    result.mutable_data<double>()[i - column + column % 2 * (width / 2) + column / 2] = rows.values.data<double>()[i];
  }
  return {result, rows.stored_as};
}

// Whether broadcasting `stored` could give `extents`. The passes compute a mask before it is broadcast.
bool broadcasts_to(const Extents& stored, const Extents& extents) {
  return element_count(extents) > 0 &&
         std::ranges::equal(stored, extents, [](int64_t own, int64_t full) { return own == 1 || own == full; });
}

Tensor corner_of(const Tensor& tensor, const Extents& extents) {
  const Shape shape = to_shape(extents);
  return evaluate_node({ViewOp{identity_index(shape)}, {}, {tensor.dtype(), shape}}, {&tensor, 1});
}

struct Candidates {
  std::vector<ValueId> whole;  // the likeliest first
  std::vector<ValueId> parts;  // those that could be some of its columns
  bool has_product = false;

  std::vector<ValueId> all() const {
    std::vector<ValueId> values = whole;
    values.insert(values.end(), parts.begin(), parts.end());
    return values;
  }
};

// The region's own values, and any view of one: attention stores its heads in the order that they are read in.
Candidates candidates_among(const Graph& graph, std::span<const int> nodes, const Tensor& stored) {
  const int64_t width = stored.extents().empty() ? 1 : stored.extents().back();
  Candidates candidates;
  std::vector<ValueId> less_likely;
  for (ValueId value = graph.size(); value-- > 0;) {
    const Node& node = graph[value];
    if (!is_computed_by(node, nodes) && !is_computed_by(graph[base_of(graph, value)], nodes)) continue;
    if (is_float(node.type.dtype) != is_float(stored.dtype())) continue;
    candidates.has_product |= node.is<MatMulOp>();
    const Extents extents = evaluate(node.type.shape, {});
    const int64_t size = element_count(extents);
    if (size == stored.size()) {
      (node.is<ViewOp>() ? less_likely : candidates.whole).push_back(value);
    } else if (broadcasts_to(stored.extents(), extents)) {
      less_likely.push_back(value);
    } else if (!node.is<ViewOp>() && size > 0 && size < stored.size() && !extents.empty() &&
               size / extents.back() == stored.size() / width) {
      candidates.parts.push_back(value);
    }
  }
  candidates.whole.insert(candidates.whole.end(), less_likely.begin(), less_likely.end());
  if (!candidates.has_product) candidates.parts.clear();
  return candidates;
}

Candidates candidates_for(const Graph& graph, const ObservedRun& run, const StoredTensor& tensor) {
  const Buffer& buffer = run.bucket.buffers[tensor.buffer];
  if (tensor.values.size() == 0) return {};
  if (buffer.space == Buffer::Space::kOutput) return {.whole = {graph.outputs[buffer.index].value}};
  const ObservedRegion& region = run.regions[tensor.region];
  Candidates candidates = candidates_among(graph, region.nodes, tensor.values);
  if (!candidates.whole.empty() || candidates.parts.size() > 1) return candidates;
  // Merged biases are charged to their product, and so are listed with the region before if they aren't fused with it.
  return candidates_among(graph, run.nodes_with_producers(region), tensor.values);
}

// The fits that make up a tensor, the worst first.
using Cover = std::vector<Fit>;

void keep_closer(Cover& best, Cover cover) {
  std::ranges::stable_sort(cover, std::greater(),
                           [](const Fit& fit) { return std::pair(fit.difference.non_finite() > 0, fit.distance); });
  const auto distance = [](const Cover& of) { return std::ranges::max(of, {}, &Fit::distance).distance; };
  if (!cover.empty() && (best.empty() || distance(cover) < distance(best))) best = std::move(cover);
}

// From left to right, the part that best fits the next columns: see merge_sibling_matmuls. Empty if they don't add up.
Cover side_by_side(const Rows& rows, std::vector<ValueId> parts, Reference& reference) {
  Cover cover;
  for (int64_t first = 0; first < rows.width();) {
    Cover next;
    for (const ValueId part : parts) {
      const Tensor& model = reference.at(part);
      if (first + model.extents().back() <= rows.width()) keep_closer(next, {fit_columns(rows, first, part, model)});
    }
    if (next.empty()) return {};
    cover.push_back(next.front());
    first += reference.at(cover.back().value).extents().back();
    std::erase(parts, cover.back().value);
  }
  return cover;
}

std::optional<Match> best_match(const Tensor& stored, const Candidates& candidates, Reference& reference) {
  if (candidates.all().empty()) return std::nullopt;
  std::vector<Rows> layouts{{stored.cast(DType::kF64), stored.dtype()}};
  if (candidates.has_product && layouts[0].width() % 2 == 0) layouts.push_back(deinterleaved(layouts[0]));
  Cover best;
  for (const Rows& rows : layouts) {
    for (const ValueId value : candidates.whole) {
      const Tensor& model = reference.at(value);
      const bool is_broadcast = model.size() != stored.size();
      keep_closer(best, {fit_columns(rows, 0, value, is_broadcast ? corner_of(model, stored.extents()) : model)});
    }
    keep_closer(best, side_by_side(rows, candidates.parts, reference));
  }
  if (best.empty()) return std::nullopt;
  Match match{.difference = best.front().difference};
  for (const Fit& fit : best) match.values.push_back(fit.value);
  return match;
}

}  // namespace

bool is_computed_by(const Node& value, std::span<const int> nodes) {
  return !value.origins.empty() && std::ranges::binary_search(nodes, value.origins.back());
}

std::vector<std::optional<Match>> match_tensors(const Graph& graph, Reference& reference, const ObservedRun& run,
                                                const Reporter& reporter) {
  std::vector<Candidates> candidates;
  std::vector<ValueId> last_needed;
  for (const StoredTensor& tensor : run.tensors) {
    last_needed.push_back(0);
    for (const ValueId value : candidates.emplace_back(candidates_for(graph, run, tensor)).all()) {
      reference.hold(value);
      last_needed.back() = std::max(last_needed.back(), value);
    }
  }
  // In the model's order, so that few of its values are held at a time.
  std::vector<size_t> order(run.tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return last_needed[i]; });
  std::vector<std::optional<Match>> matches(run.tensors.size());
  for (int64_t done = 0; const size_t i : order) {
    matches[i] = best_match(run.tensors[i].values, candidates[i], reference);
    for (const ValueId value : candidates[i].all()) reference.release(value);
    reporter.progress("comparing", ++done, std::ssize(order));
  }
  return matches;
}

}  // namespace braze
