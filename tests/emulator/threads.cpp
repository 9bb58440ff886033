#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

namespace emulator {
namespace {

constexpr size_t kStackBytes = 1 << 18;
constexpr size_t kDynamicStart = 1024;
constexpr size_t kStaticStart = 1 << 18;
constexpr int kPoison = 0xFF;

char* map_memory(size_t bytes) {
  return static_cast<char*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

struct Barrier {
  // Whether that ended a phase.
  bool ends(int expected) {
    if (arrived == 0 || arrived < expected) return false;
    arrived = 0;
    ++phase;
    return true;
  }

  int arrived = 0;
  int phase = 0;
  int alive = 0;  // a thread that has returned isn't waited for
};

struct Team {
  Barrier barrier;
  std::array<std::array<EmulatedWord, kWarpSize>, 2> words{};  // for even and odd phases
};

struct Warp : Team {
  Lanes lanes{};
  std::map<unsigned, Team> parts;  // by mask
};

struct Block {
  Barrier all;
  std::array<Barrier, 16> named;
  std::array<Warp, 32> warps;
  std::map<const void*, char*> variables;
  size_t used = kStaticStart;
};

struct Copy {
  char* to;
  const char* from;  // null for zeros
};

struct Thread {
  std::jmp_buf context;
  bool is_done = true;
  const std::function<bool()>* waits_for = nullptr;
  unsigned index = 0;
  unsigned rank = 0;
  int cluster_phase = 0;
  std::deque<std::vector<Copy>> copies;  // committed groups, and then the open one
};

std::deque<Thread> threads;
std::vector<Block> blocks;
Barrier cluster;
Thread* running = nullptr;
std::jmp_buf scheduler;
std::function<void()> kernel_body;

Block& own_block() { return blocks[running->rank]; }
Warp& own_warp() { return own_block().warps[running->index / kWarpSize]; }

// swapcontext would make a system call each time.
// NOLINTBEGIN(cert-err52-cpp)
[[gnu::noinline]] void switch_to(std::jmp_buf to, std::jmp_buf from) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

void run_kernels() {
  while (true) {
    switch_to(scheduler, running->context);
    kernel_body();
    running->is_done = true;
    for (Barrier* each : {&cluster, &own_block().all, &own_warp().barrier}) --each->alive;
  }
}

[[gnu::noinline]] void add_thread() {
  running = &threads.emplace_back();
  ucontext_t start{};
  getcontext(&start);
  start.uc_stack = {map_memory(kStackBytes), 0, kStackBytes};
  makecontext(&start, run_kernels, 0);
  if (_setjmp(scheduler) == 0) setcontext(&start);
}
// NOLINTEND(cert-err52-cpp)

void wait_at(Barrier& barrier, int phase) {
  wait_until([&] { return barrier.phase != phase || barrier.ends(barrier.alive); });
}

void meet(Barrier& barrier) {
  ++barrier.arrived;
  wait_at(barrier, barrier.phase);
}

void run_cluster(const Grid& grid, unsigned first_block) {
  blocks.assign(grid.cluster, {});
  cluster = {};
  const unsigned count = grid.threads * grid.cluster;
  for (unsigned i = 0; i < count; ++i) {
    running = &threads[i];
    running->is_done = false;
    running->index = i % grid.threads;
    running->rank = i / grid.threads;
    running->cluster_phase = 0;
    running->copies.assign(1, {});
    for (Barrier* each : {&cluster, &own_block().all, &own_warp().barrier}) ++each->alive;
    if (running->index == 0) std::memset(emulated_dynamic_smem(), kPoison, grid.smem_bytes);
  }
  while (cluster.alive > 0) {
    bool has_moved = false;
    for (unsigned i = 0; i < count; ++i) {
      running = &threads[i];
      if (running->is_done || (running->waits_for != nullptr && !(*running->waits_for)())) continue;
      emulated_place = {{running->index}, {first_block + running->rank}, {grid.blocks}, {grid.threads}};
      switch_to(running->context, scheduler);
      has_moved = true;
    }
    if (!has_moved) fault("all threads wait for each other");
  }
}

}  // namespace

void run_grid(const EmulatedKernel& kernel, const Grid& grid, void** parameters) {
  if (grid.blocks % grid.cluster != 0) fault("the grid has a part of a cluster");
  while (threads.size() < size_t{grid.threads} * grid.cluster) add_thread();
  kernel_body = [&] { kernel.run(parameters); };
  for (unsigned first = 0; first < grid.blocks; first += grid.cluster) run_cluster(grid, first);
}

void fault(const char* what) {
  std::fprintf(stderr, "the emulated GPU, in block %u: %s\n", emulated_place.block.x, what);
  std::abort();
}

unsigned own_rank() { return running->rank; }

void wait_until(const std::function<bool()>& holds) {
  if (holds()) return;
  running->waits_for = &holds;
  switch_to(scheduler, running->context);
  running->waits_for = nullptr;
}

void as_a_warp(EmulatedWord* operands, const std::function<void(const Lanes&)>& instruction) {
  Warp& warp = own_warp();
  if (warp.barrier.alive != kWarpSize) fault("a part of a warp runs an instruction for all of it");
  warp.lanes[running->index % kWarpSize] = operands;
  if (warp.barrier.arrived + 1 == kWarpSize) instruction(warp.lanes);
  meet(warp.barrier);
}

void at_named_barrier(unsigned number, int threads_to_come, bool waits) {
  Barrier& barrier = own_block().named.at(number);
  const int phase = barrier.phase;
  ++barrier.arrived;
  if (!barrier.ends(threads_to_come) && waits) wait_until([&] { return barrier.phase != phase; });
}

void arrive_in_cluster() {
  ++cluster.arrived;
  cluster.ends(cluster.alive);
}

void wait_for_cluster() { wait_at(cluster, running->cluster_phase++); }

void start_copy(char* to, const char* from) { running->copies.back().push_back({to, from}); }

void commit_copies() { running->copies.emplace_back(); }

void finish_copies(size_t groups_left) {
  for (; running->copies.size() > groups_left + 1; running->copies.pop_front()) {
    for (const auto& [to, from] : running->copies.front())
      from != nullptr ? std::memcpy(to, from, 16) : std::memset(to, 0, 16);
  }
}

}  // namespace emulator

using namespace emulator;

EmulatedPlace emulated_place;
char* const emulated_smem = map_memory(size_t{16} << kRankShift);

char* emulated_dynamic_smem() { return emulated_smem + (own_rank() << kRankShift) + kDynamicStart; }

char* emulated_static_smem(const void* variable, unsigned long bytes) {
  Block& block = own_block();
  const auto [entry, is_new] =
      block.variables.try_emplace(variable, emulated_smem + (own_rank() << kRankShift) + block.used);
  if (is_new) {
    std::memset(entry->second, kPoison, bytes);
    block.used += (bytes + 127) / 128 * 128;
  }
  return entry->second;
}

const EmulatedWord* emulated_exchange(EmulatedWord word, unsigned mask) {
  Team& team = mask == ~0U ? own_warp() : own_warp().parts[mask];
  if (mask != ~0U) team.barrier.alive = __builtin_popcount(mask);
  auto& words = team.words[team.barrier.phase % 2];
  words[running->index % kWarpSize] = word;
  meet(team.barrier);
  return words.data();
}

void emulated_sync_block() { meet(own_block().all); }
