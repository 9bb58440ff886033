// A plan's states on the device: each layer's keys and values, for some number of sequences.
#pragma once

#include <span>
#include <vector>

#include "braze/runtime/executable.h"

namespace braze {

class KvCache {
 public:
  // It starts out undefined. Whoever runs on it must name no sequence past these.
  KvCache(const Executable& executable, int64_t sequences);

  std::span<std::byte* const> addresses() const { return addresses_; }

  // For timing: fills it with values in [-1, 1), and waits.
  void fill_with_noise() const;

 private:
  Device& device_;
  const Plan& plan_;
  int64_t sequences_;
  Memory memory_;
  std::vector<std::byte*> addresses_;
};

}  // namespace braze
