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
//   tally, clear, count, sync     keep a histogram of kBins, whose changes all see after a sync
//   add_bits, set_bits            change the bits of a word in memory, which all see after a sync
#pragma once

#include "braze/plan/step_abi.h"

namespace braze {

constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr u32 kInfinityBits = 0x7F800000U;
constexpr u32 kSignBit = 0x80000000U;
constexpr f64 kLog2OfE = 1.4426950408889634;

// In the floats' order. Adding zero makes the two zeros one.
template <class Team>
BRAZE_FN u32 key_of(f32 x) {
  const u32 bits = Team::bits_of(x + 0.0F);
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

BRAZE_FN f32 float_of_key(u32 key) { return float_of_bits((key & kSignBit) != 0 ? key ^ kSignBit : ~key); }

struct Logits {
  const f32* row;
  int count;

  BRAZE_FN f32 operator[](int id) const { return row[id]; }

  template <class Team, class Visit>
  BRAZE_FN void for_each(Team& team, Visit visit) const {
    team.for_each(row, count, visit);
  }
};

struct Scored {
  f32 score;
  i32 id;
};

// Higher for a better one. Ties go to the lowest id.
template <class Team>
BRAZE_FN u64 rank_of(Scored scored) {
  return u64(key_of<Team>(scored.score)) << 32 | ~u32(scored.id);
}

BRAZE_FN Scored of_rank(u64 rank) { return {float_of_key(u32(rank >> 32)), i32(~u32(rank))}; }

template <class Team>
BRAZE_FN Scored best_of(Team& team, Scored own) {
  return of_rank(team.max(rank_of<Team>(own)));
}

BRAZE_FN bool has_softmax(Scored top) {
  return top.score != float_of_bits(kInfinityBits) && top.score != -float_of_bits(kInfinityBits);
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
    for (int i = 0; i < kOwnBins; ++i) team.clear(own_top - i);
    team.sync();
    logits.for_each(team, [&](int, f32 logit) BRAZE_INLINE {
      const u32 key = key_of<Team>(logit);
      if ((key & known) == found) team.tally(key >> shift & (kBins - 1));
    });
    team.sync();

    u32 own = 0;
    for (int i = 0; i < kOwnBins; ++i) own += team.count(own_top - i);
    u32 above = team.sum_before(own);
    u64 answer = 0;  // the bin, and the rank within it. Just one thread has them
    for (int i = 0; i < kOwnBins; ++i) {
      const u32 within = team.count(own_top - i);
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

// Gives -1 if there is no softmax.
template <class Team>
BRAZE_FN i32 choose_token(Team& team, const Logits& logits, const RowSettings& settings) {
  const f64 temperature = settings.temperature;
  const Scored top = highest(team, logits);
  if (!has_softmax(top)) return -1;
  if (!(temperature > 0)) return top.id;

  const f32 infinity = float_of_bits(kInfinityBits);
  const int top_k = settings.top_k;
  const f64 top_p = settings.top_p;
  const f64 min_p = settings.min_p;
  // Neither 0 nor infinity, either of which would make NaNs.
  const f64 scale = kLog2OfE / temperature;
  const Weights weights{logits, top, f32(scale < 1e-30 ? 1e-30 : scale > 1e30 ? 1e30 : scale)};
  const Variates variates(settings.seed, settings.position);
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

// The bias of an id that has one.
BRAZE_FN f32 bias_of(const i32* biases, int count, int id) {
  int low = 0;
  for (int high = count - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (biases[middle] < id) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return float_of_bits(u32(biases[count + low]));
}

// The logits after the mask, the biases and the penalties: in `words`, if there are any. That row first gathers what is
// known of each id, so the sampler keeps nothing between steps.
template <class Team, class Region>
BRAZE_FN Logits adjust(Team& team, const Region& region, const RowSettings& settings, const Logits& raw, f32* words) {
  constexpr int kPageTokens = Region::kPageTokens;
  constexpr u32 kInPrompt = 1U << 31;
  constexpr u32 kHasBias = 1U << 30;  // the lower bits count the times that it was generated
  const f32 repetition = settings.repetition_penalty;
  const f32 frequency = settings.frequency_penalty;
  const f32 presence = settings.presence_penalty;
  const bool has_penalty = repetition != 1 || frequency != 0 || presence != 0;
  const int bias_count = settings.bias_count;
  if (!has_penalty && settings.mask < 0 && bias_count == 0) return raw;

  for (int id = team.rank(); id < raw.count; id += Team::kSize) words[id] = 0;
  team.sync();
  const i32* pages = region.lists + settings.pages;
  const int prompt_length = settings.prompt_length;
  const int length = has_penalty ? settings.position : 0;
  for (int position = team.rank(); position < length; position += Team::kSize) {
    f32* word = words + region.history[i64(pages[position / kPageTokens]) * kPageTokens + position % kPageTokens];
    position < prompt_length ? team.set_bits(word, kInPrompt) : team.add_bits(word, 1);
  }
  const i32* biases = region.lists + settings.biases;
  for (int i = team.rank(); i < bias_count; i += Team::kSize) team.set_bits(words + biases[i], kHasBias);
  team.sync();

  const i32* mask = settings.mask < 0 ? nullptr : region.lists + settings.mask;
  raw.for_each(team, [&](int id, f32 logit) BRAZE_INLINE {
    const u32 word = Team::bits_of(words[id]);
    const u32 generated = word % kHasBias;
    if ((word & kHasBias) != 0) logit += bias_of(biases, bias_count, id);
    if ((word & ~kHasBias) != 0) logit = logit < 0 ? rounded_product(logit, repetition) : logit / repetition;
    if (generated != 0) logit -= rounded_product(frequency, f32(generated)) + presence;
    // A NaN stays, so that a mask can't hide a model that has gone wrong.
    if (mask != nullptr && (u32(mask[id / 32]) >> id % 32 & 1) == 0 && logit == logit) {
      logit = -float_of_bits(kInfinityBits);
    }
    words[id] = logit;
  });
  team.sync();
  return {words, raw.count};
}

// Each thread keeps the best of its own ids that is not yet reported, and only a round's winner looks again.
template <class Team>
BRAZE_FN void report_likeliest(Team& team, const Logits& logits, int count, f32 top, f32 log_sum, RowResult& result) {
  u64 own = 0;
  u64 reported = ~u64(0);
  for (int i = 0; i < count; ++i) {
    if (i == 0 || own == reported) {
      own = 0;
      logits.for_each(team, [&](int id, f32 logit) BRAZE_INLINE {
        const u64 rank = rank_of<Team>({logit, id});
        if (rank < reported && rank > own) own = rank;
      });
    }
    reported = team.max(own);
    if (team.rank() != 0) continue;
    const Scored next = of_rank(reported);  // with the id -1, past the last
    result.top_ids[i] = next.id;
    result.top_logprobs[i] = next.score - top - log_sum;
  }
}

// Returns the id, or -1 if the logits have no softmax.
template <class Team>
BRAZE_FN i32 report_logprobs(Team& team, const Logits& logits, i32 id, int likeliest, RowResult& result) {
  const Scored top = highest(team, logits);
  if (!has_softmax(top)) return -1;
  const u64 sum = weight_from(team, Weights{logits, top, f32(kLog2OfE)}, -float_of_bits(kInfinityBits));
  const f32 log_sum = BRAZE_MATH(logf)(f32(sum) * 0x1p-38F);
  if (team.rank() == 0) result.logprob = logits[id] - top.score - log_sum;
  report_likeliest(team, logits, likeliest, top.score, log_sum, result);
  return id;
}

template <class Team, class Region>
BRAZE_FN void sample_row(Team& team, const Region& region, i64 row) {
  const RowSettings& settings = region.settings[row];
  const int count = int(region.vocabulary);
  const Logits raw{region.logits + row * count, count};
  const i64 place = row * kStepSlots + settings.slot;
  i32 id = settings.given_id;
  if (id < 0) id = choose_token(team, adjust(team, region, settings, raw, region.adjusted + row * count), settings);
  if (id >= 0 && settings.logprobs >= 0) id = report_logprobs(team, raw, id, settings.logprobs, region.results[place]);
  if (team.rank() != 0) return;
  region.results[place].id = id;
  region.sampled[place] = id < 0 ? 0 : id;  // a step that is already enqueued may read it
}

}  // namespace braze
