// Chooses a row's next token, on the GPU and on the CPU alike. The platform's header comes first.
//
// Nothing is sorted, and no float is summed. Tokens race: each scores its weight over an exponential variate, which
// makes it the winner with just its share of the weight. A variate depends on the seed, the position and the id alone,
// so logits that differ by rounding nearly always have the same winner.
//
// A Team is the threads that share a row. All of them call each of these, and get the same result but for sum_before:
//   for_each(row, count, visit)   calls visit(id, logit) once for each id, on some thread, and on each in rising order
//   max(u64), sum(u64)            over the team
//   sum_before(u32)               over the threads of lower rank
//   tally(bin), sync()            counts in `bins`, which all see after a sync
#pragma once

namespace braze {

constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr u32 kInfinityBits = 0x7F800000U;
constexpr u32 kSignBit = 0x80000000U;

// In the floats' order. Adding zero makes the two zeros one.
template <class Team>
BRAZE_FN u32 key_of(f32 x) {
  const u32 bits = Team::bits_of(x + 0.0F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

BRAZE_FN f32 float_of_key(u32 key) { return float_of_bits((key & kSignBit) != 0 ? key ^ kSignBit : ~key); }

// A row's logits, after the repetition penalty.
struct Logits {
  const f32* raw;
  int count;
  const u32* seen;  // a bit for each id; null if there is no penalty
  f32 penalty;

  BRAZE_FN f32 operator[](int id) const { return seen == nullptr ? raw[id] : penalized(id, raw[id]); }

  template <class Team, class Visit>
  BRAZE_FN void for_each(Team& team, Visit visit) const {
    if (seen == nullptr) return team.for_each(raw, count, visit);
    team.for_each(raw, count, [&](int id, f32 logit) BRAZE_INLINE { visit(id, penalized(id, logit)); });
  }

  BRAZE_FN f32 penalized(int id, f32 logit) const {
    if ((seen[u32(id) / 32] >> u32(id) % 32 & 1) == 0) return logit;
    // Rounded, so that every pass sees the same value.
    return logit < 0 ? rounded_product(logit, penalty) : logit / penalty;
  }
};

struct Scored {
  f32 score;
  i32 id;
};

// Ties go to the lowest id.
template <class Team>
BRAZE_FN Scored best_of(Team& team, Scored own) {
  const u64 best = team.max(u64(key_of<Team>(own.score)) << 32 | ~u32(own.id));
  return {float_of_key(u32(best >> 32)), i32(~u32(best))};
}

// A NaN counts as infinity.
template <class Team>
BRAZE_FN Scored highest(Team& team, const Logits& logits) {
  const f32 infinity = float_of_bits(kInfinityBits);
  Scored best{-infinity, 0};
  bool has_nan = false;
  logits.for_each(team, [&](int id, f32 logit) BRAZE_INLINE {
    has_nan |= logit != logit;
    if (logit > best.score) best = {logit, id};
  });
  return best_of(team, {has_nan ? infinity : best.score, best.id});
}

// By radix select: each pass counts the keys that match the digits found so far, by their next digit.
template <class Team>
BRAZE_FN f32 kth_highest(Team& team, const Logits& logits, u32 k) {
  constexpr int kOwnBins = kBins / Team::kSize;
  const int own_top = kBins - 1 - team.rank() * kOwnBins;
  u32 found = 0;
  u32 known = 0;  // a mask
  for (int left = 32; left > 0; left -= kDigitBits) {
    const int shift = left > kDigitBits ? left - kDigitBits : 0;  // the last digit overlaps the one before, harmlessly
    for (int i = 0; i < kOwnBins; ++i) team.bins[own_top - i] = 0;
    team.sync();
    logits.for_each(team, [&](int, f32 logit) BRAZE_INLINE {
      const u32 key = key_of<Team>(logit);
      if ((key & known) == found) team.tally(key >> shift & (kBins - 1));
    });
    team.sync();

    u32 own = 0;
    for (int i = 0; i < kOwnBins; ++i) own += team.bins[own_top - i];
    u32 above = team.sum_before(own);
    u64 answer = 0;  // the bin, and the rank within it. Just one thread has them
    for (int i = 0; i < kOwnBins; ++i) {
      const u32 within = team.bins[own_top - i];
      if (above < k && k <= above + within) answer = u64(own_top - i) << 32 | (k - above);
      above += within;
    }
    answer = team.max(answer);
    k = u32(answer);
    found |= u32(answer >> 32) << shift;
    known |= u32(kBins - 1) << shift;
  }
  return float_of_key(found);
}

// A uniform variate in (0, 1) for each id, from SplitMix64's and MurmurHash3's finalisers.
class Variates {
 public:
  BRAZE_FN Variates(u64 seed, i32 position) : key_(mix(mix(seed) + u64(position))) {}

  // The winners are those near 0, where floats are finest.
  BRAZE_FN f32 operator()(int id) const {
    const u32 bits = mix(mix(u32(id) ^ u32(key_)) + u32(key_ >> 32));
    return (f32(bits) + 0.5F) * 0x1.fffffep-33F;
  }

 private:
  static BRAZE_FN u64 mix(u64 x) {
    x += 0x9E3779B97F4A7C15ULL;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL;
    return x ^ x >> 31;
  }
  static BRAZE_FN u32 mix(u32 x) {
    x = (x ^ x >> 16) * 0x85EBCA6BU;
    x = (x ^ x >> 13) * 0xC2B2AE35U;
    return x ^ x >> 16;
  }

  u64 key_;
};

// The softmax of a row, before it is divided by its sum.
struct Weights {
  Logits logits;
  Scored top;
  f32 scale;

  BRAZE_FN f32 of(f32 logit) const { return fast_exp2((logit - top.score) * scale); }
};

// Among the logits of at least `floor`.
template <class Team>
BRAZE_FN i32 race(Team& team, const Weights& weights, f32 floor, Variates variates) {
  const auto exponential = [](f32 uniform) BRAZE_INLINE { return -BRAZE_MATH(log1pf)(-uniform); };
  Scored best{1 / exponential(variates(weights.top.id)), weights.top.id};
  weights.logits.for_each(team, [&](int id, f32 logit) BRAZE_INLINE {
    if (logit < floor) return;
    const f32 weight = weights.of(logit);
    const f32 uniform = variates(id);
    // The exponential is at least the uniform, so few get as far as the logarithm.
    if (weight <= best.score * uniform) return;
    const f32 score = weight / exponential(uniform);
    if (score > best.score) best = {score, id};
  });
  return best_of(team, best).id;
}

// In fixed point, so that the order of the sum doesn't matter. It has room for 2^25 tokens.
template <class Team>
BRAZE_FN u64 weight_from(Team& team, const Weights& weights, f32 floor) {
  u64 own = 0;
  weights.logits.for_each(team, [&](int, f32 logit) BRAZE_INLINE {
    if (logit >= floor) own += u64(i64(weights.of(logit) * 0x1p38F));
  });
  return team.sum(own);
}

// `settings` has the temperature, 0 for greedy; top-k, 0 for all; top-p; and min-p. Gives -1 if there is no softmax.
template <class Team>
BRAZE_FN i32 choose_token(Team& team, const Logits& logits, const f64* settings, u64 seed, i32 position) {
  const f64 temperature = settings[0];
  const Scored top = highest(team, logits);
  const f32 infinity = float_of_bits(kInfinityBits);
  if (top.score == infinity || top.score == -infinity) return -1;
  if (!(temperature > 0)) return top.id;

  const f64 top_k = settings[1];
  const f64 top_p = settings[2];
  const f64 min_p = settings[3];
  // Neither 0 nor infinity, either of which would make NaNs.
  const f64 scale = 1.4426950408889634 / temperature;
  const Weights weights{logits, top, f32(scale < 1e-30 ? 1e-30 : scale > 1e30 ? 1e30 : scale)};
  const Variates variates(seed, position);
  f32 floor = top_k >= 1 && top_k < logits.count ? kth_highest(team, logits, u32(top_k)) : -infinity;
  const f64 nucleus = top_p < 1 ? top_p * f64(weight_from(team, weights, floor)) : 0;
  if (min_p > 0) {  // after the nucleus is sized, since that counts the tokens that this drops
    const f32 least = top.score + f32(temperature * BRAZE_MATH(logf)(f32(min_p)));
    if (least > floor) floor = least;
  }
  // A winner that is in the nucleus has won among the nucleus too. One that isn't rules out all up to its own logit.
  // So the first race ends it with a chance of top_p or more, and each other one drops half the weight on average.
  while (true) {
    const i32 winner = race(team, weights, floor, variates);
    if (!(top_p < 1) || logits[winner] == top.score) return winner;
    floor = float_of_key(key_of<Team>(logits[winner]) + 1);  // the next float up
    if (f64(weight_from(team, weights, floor)) < nucleus) return winner;
  }
}

// `next_places` may be the same memory as `places`: every thread has read its row before the team's first sync. So may
// `next_seen` as `seen`. With no penalty, those two aren't touched.
template <int kRecent, class Team, class Region>
BRAZE_FN void sample_row(Team& team, const Region& region, i64 row) {
  const i32 sequence = region.places[2 * row];
  const i32 position = region.places[2 * row + 1] + 1;
  const int count = int(region.vocabulary);
  const int words = (count + 31) / 32;
  const f32 penalty = f32(region.settings[4]);
  const Logits logits{region.logits + row * count, count, penalty == 1 ? nullptr : region.seen + row * words, penalty};
  const i32 id = choose_token(team, logits, region.settings, region.seeds[row], position);
  if (logits.seen != nullptr) {
    team.sync();  // a slower thread may still be looking up the winner
    for (int word = team.rank(); word < words; word += Team::kSize) {
      region.next_seen[row * words + word] = logits.seen[word] | (id >= 0 && id / 32 == word ? 1U << id % 32 : 0);
    }
  }
  if (team.rank() != 0) return;
  region.recent[row * kRecent + u32(position) % kRecent] = id;
  region.ids[row] = id < 0 ? 0 : id;  // steps that are already enqueued will read it
  region.next_places[2 * row] = sequence;
  region.next_places[2 * row + 1] = position;
}

}  // namespace braze
