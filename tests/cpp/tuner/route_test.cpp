// Routing against the standard library's stable sort.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tuner/every_candidate.h"

namespace braze {
namespace {

std::vector<int64_t> places_in_order(int64_t count, const auto& key) {
  std::vector<int64_t> places(count);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(places, {}, key);
  return places;
}

std::vector<double> routed(std::span<const double> logits, const RouteOp& op) {
  std::vector<int64_t> chosen;
  for (; !logits.empty(); logits = logits.subspan(op.experts)) {
    const auto best =
        places_in_order(op.experts, [&](int64_t i) { return std::isnan(logits[i]) ? HUGE_VAL : -logits[i]; });
    chosen.insert(chosen.end(), best.begin(), best.begin() + op.choices);
  }
  const std::vector<int64_t> sorted = places_in_order(std::ssize(chosen), [&](int64_t i) { return chosen[i]; });
  std::vector<int64_t> all;
  for (int64_t expert = 0; expert < op.experts; ++expert)
    all.push_back(std::ranges::count_if(chosen, [&](int64_t each) { return each <= expert; }));
  std::ranges::copy(chosen, std::back_inserter(all));
  std::ranges::copy(places_in_order(std::ssize(sorted), [&](int64_t i) { return sorted[i]; }), std::back_inserter(all));
  for (const int64_t choice : sorted) all.push_back(choice / op.choices);
  for (const int64_t choice : sorted) all.push_back(chosen[choice]);
  return {all.begin(), all.end()};
}

class Routing : public testing::TestWithParam<bool> {};

TEST_P(Routing, BreaksTiesByPlaceAndRanksNanLast) {
  std::string why_not;
  const Target* target = target_to_test(GetParam(), why_not);
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
  constexpr std::array kLogits{-HUGE_VAL, -2.0, -0.0, 0.0, 0.5, 1.0, 3.0, HUGE_VAL, double{NAN}};
  std::mt19937 random(3);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (const RouteOp op : {RouteOp{5, 5}, RouteOp{70, 3}}) {
    for (const int64_t tokens : {1, 16, 17, 777}) {
      std::vector<double> logits(tokens * op.experts);
      std::ranges::generate(logits, [&] { return kLogits[random() % kLogits.size()]; });
      const Shape domain{tokens, op.experts};
      const Region region{
          .kind = Route{0, 1, op.choices},
          .domain = domain,
          .buffers = {{{DType::kF32, domain}},
                      {.type = {DType::kI32, {op.start_of(RouteOp::kParts, tokens)}}, .is_written = true}}};
      run_every_candidate(region, *target, {{0, Tensor::from_doubles(DType::kF32, {tokens, op.experts}, logits)}},
                          [&](std::span<const Tensor> buffers) { expect_near(buffers[1], routed(logits, op), 0); });
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Routing, testing::Bool(), [](const auto& each) { return each.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace braze
