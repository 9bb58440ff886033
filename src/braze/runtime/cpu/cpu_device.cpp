#include "braze/runtime/cpu/cpu_device.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "braze/runtime/argument_words.h"
#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/cpu/thread_pool.h"
#include "braze/support/arithmetic.h"
#include "braze/support/file.h"
#include "braze/support/free_memory.h"
#include "braze/support/locks.h"
#include "braze/support/shared_library.h"
#include "braze/support/text.h"

namespace braze {
namespace {

[[noreturn]] void fail_for_memory(int64_t bytes, std::string_view purpose) {
  throw OutOfMemory(fmt::format("out of memory: {} more is needed for {}.", format_bytes(bytes), purpose),
                    "Use smaller shapes.");
}

Memory allocate_on_host(int64_t bytes, std::string_view purpose) {
  const int64_t rounded = checked_add(bytes, kArenaAlignment) / kArenaAlignment * kArenaAlignment;
  void* address = std::aligned_alloc(kArenaAlignment, static_cast<size_t>(rounded));
  if (address == nullptr) fail_for_memory(bytes, purpose);
  return {static_cast<std::byte*>(address), std::free};
}

class HostReservation final : public Reservation {
 public:
  HostReservation(int64_t most_bytes, std::string_view purpose)
      : reserved_(whole_pages(std::max<int64_t>(most_bytes, 1))),
        purpose_(purpose),
        address_(mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (address_ == MAP_FAILED) fail_for_memory(reserved_, purpose);
  }
  ~HostReservation() override { munmap(address_, reserved_); }

  std::byte* get() const override { return static_cast<std::byte*>(address_); }

  void grow(int64_t bytes) override {
    if (bytes <= backed_) return;
    if (bytes > reserved_ || mprotect(address_, bytes, PROT_READ | PROT_WRITE) != 0) {
      fail_for_memory(bytes - backed_, purpose_);
    }
    backed_ = whole_pages(bytes);
  }

  void shrink(int64_t bytes) noexcept override {
    const int64_t kept = std::min(whole_pages(bytes), backed_);
    madvise(get() + kept, backed_ - kept, MADV_DONTNEED);
    backed_ = kept;
  }

 private:
  static int64_t whole_pages(int64_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

  int64_t reserved_;
  std::string purpose_;
  void* address_;
  int64_t backed_ = 0;
};

void* thread_scratch(int64_t bytes) {
  thread_local Memory memory;
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    memory = allocate_on_host(bytes, "a kernel's scratch space");
    capacity = bytes;
  }
  return memory.get();
}

class KernelStep final : public Step {
 public:
  KernelStep(HostKernel* kernel, const HostServices* services, const KernelCall& call, const SymbolValues& symbols)
      : kernel_(kernel),
        services_(services),
        arguments_(call.arguments, symbols),
        tasks_(call.blocks.evaluate(symbols)),
        scratch_bytes_(call.scratch_bytes.evaluate(symbols)) {}

  void launch(const Bindings& bindings, Stream /*stream*/) override {
    const long long* words = arguments_.bind(bindings);
    run_tasks(tasks_, [this, words](int64_t task) { kernel_(words, task, thread_scratch(scratch_bytes_), services_); });
  }

 private:
  HostKernel* kernel_;
  const HostServices* services_;
  ArgumentWords arguments_;
  int64_t tasks_;
  int64_t scratch_bytes_;
};

class CpuProgram final : public Program {
 public:
  // A child that was forked in the middle of dlopen or dlclose could load nothing more.
  explicit CpuProgram(const Plan& plan) {
    const ForkDelay delay;
    if (std::ranges::count(plan.requirements.libraries, kOpenBlasLibrary) != 0) services_ = openblas_services();
    for (const Kernel& kernel : plan.kernels) {
      libraries_.push_back(SharedLibrary::from_bytes(bytes_of(kernel.image)));
      kernels_.push_back(libraries_.back().function<HostKernel>(kernel.symbol.c_str()));
    }
  }
  ~CpuProgram() override {
    const ForkDelay delay;
    libraries_.clear();
  }

  std::vector<std::unique_ptr<Step>> prepare(std::span<const Launch> launches, std::span<const Buffer> /*buffers*/,
                                             const SymbolValues& symbols) const override {
    std::vector<std::unique_ptr<Step>> steps(launches.size());
    for (size_t i = 0; i < launches.size(); ++i) {
      const auto& call = std::get<KernelCall>(launches[i].call);
      if (call.blocks.evaluate(symbols) <= 0) continue;
      steps[i] = std::make_unique<KernelStep>(kernels_[call.kernel], &services_, call, symbols);
    }
    return steps;
  }

 private:
  HostServices services_{};
  std::vector<SharedLibrary> libraries_;
  std::vector<HostKernel*> kernels_;
};

// Work is done by the time that it has been submitted.
class CpuFence final : public Fence {
 public:
  void set(Stream /*stream*/) override {}
  void wait() override {}
};

class CpuQueue final : public Queue {
 public:
  Stream own_stream() const override { return nullptr; }
  void submit(Stream stream, const Work& work) override { work(stream); }
  void synchronize() override {}
  std::unique_ptr<Fence> make_fence() override { return std::make_unique<CpuFence>(); }

  void copy(void* to, const void* from, int64_t bytes, Direction /*direction*/, Stream /*stream*/) override {
    if (bytes != 0) std::memcpy(to, from, static_cast<size_t>(bytes));
  }
  uint64_t capture_id() const override { return 0; }
  void attach_to_capture(std::shared_ptr<const void> /*resource*/) override { internal_error("the CPU can't capture"); }

  std::unique_ptr<Recording> record(const Work& /*work*/) override { return nullptr; }
  double time(const Work& work) override {
    work(nullptr);
    const auto start = std::chrono::steady_clock::now();
    work(nullptr);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
};

class CpuDevice final : public Device {
 public:
  bool is_gpu() const override { return false; }

  Memory allocate(int64_t bytes, std::string_view purpose) override { return allocate_on_host(bytes, purpose); }
  Memory allocate_shared(int64_t bytes) override {
    Memory memory = allocate_on_host(bytes, "fault slots");
    std::memset(memory.get(), 0, static_cast<size_t>(bytes));
    return memory;
  }

  std::unique_ptr<Reservation> reserve(int64_t most_bytes, std::string_view purpose) override {
    return std::make_unique<HostReservation>(most_bytes, purpose);
  }
  MemorySizes memory() const override {
    int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    // Under `ulimit -v`, a reservation of all this must leave addresses for everything else.
    if (rlimit addresses{}; getrlimit(RLIMIT_AS, &addresses) == 0) {
      total = static_cast<int64_t>(std::min<rlim_t>(total, addresses.rlim_cur / 4));
    }
    return {std::min(free_memory_bytes(), total), total};
  }

  std::unique_ptr<Program> load(const Plan& plan) override { return std::make_unique<CpuProgram>(plan); }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<CpuQueue>(); }
};

}  // namespace

Device& cpu_device() {
  static auto* const device = new CpuDevice;
  return *device;
}

}  // namespace braze
