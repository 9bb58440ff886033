// The cache of timings. It holds one entry for each piece of work: a region at one shape, on one model of GPU.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "braze/tuner/cache.h"
#include "braze/tuner/measurement.h"

namespace braze {

// What timings are of.
struct Processor {
  std::string name;  // "NVIDIA H100 80GB HBM3"
  std::string target;

  auto operator<=>(const Processor&) const = default;
};

struct Record {
  std::string name;  // of the candidate, for people
  // The compilers and libraries. A record made with others serves only where nothing can be measured, which is why
  // they aren't in its key.
  std::string tools;
  Measurement measurement;
};

// By the digest of all that a candidate does.
using Records = std::map<std::string, Record>;

// `work` is the digest of what the candidates compute.
Records load_timings(const Cache& cache, const Processor& processor, const std::string& work);
// Adds to those that the cache has.
void store_timings(Cache& cache, const Processor& processor, const std::string& work, const Records& records);

// Those that the cache has timings of, with the number of entries.
std::map<Processor, int64_t> timed_processors(const Cache& cache);

// Both return the number of entries. A file with any flaw is refused whole.
int64_t export_timings(const Cache& cache, const std::string& path);
int64_t import_timings(Cache& cache, const std::string& path);

}  // namespace braze
