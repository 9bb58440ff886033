// The PTX that Braze's kernels spell out, each as a function named for its opcode. `x` has the operands, outputs first.
// TMA and wgmma finish as they are issued.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "braze/support/half.h"
#include "threads.h"

namespace emulator {
namespace {

using Word = EmulatedWord;

float as_float(Word word) { return std::bit_cast<float>(static_cast<uint32_t>(word)); }
Word as_word(float value) { return std::bit_cast<uint32_t>(value); }
Word pair_of(Word low, Word high, int bits = 16) { return low | high << bits; }

struct F16 {
  static float widen(Word bits) { return braze::widen(braze::f16{static_cast<uint16_t>(bits)}); }
  static Word narrow(float value) { return braze::to_f16(value).bits; }
};
struct BF16 {
  static float widen(Word bits) { return braze::widen(braze::bf16{static_cast<uint16_t>(bits)}); }
  static Word narrow(float value) { return braze::to_bf16(value).bits; }
};

// One of the two codes that lie where a 16-bit float would.
template <int kShift>
struct E4M3 {
  static float widen(Word bits) { return braze::widen(braze::e4m3{static_cast<uint8_t>(bits >> kShift)}); }
};

template <class Half>
Word on_pairs(const Word* x, const auto& function) {
  const auto half = [&](int shift) {
    return Half::narrow(function([&](int i) { return Half::widen(x[i] >> shift); }));
  };
  return pair_of(half(0), half(16));
}

char* shared(Word address, Word alignment) {
  if (address % alignment != 0) fault("a shared address is misaligned");
  return emulated_smem + static_cast<uint32_t>(address);
}
const char* global(Word address) {
  if (address % 16 != 0) fault("a global address is misaligned");
  return std::bit_cast<const char*>(address);
}
Word in_block(Word address, Word rank) { return address % (1 << kRankShift) | rank << kRankShift; }
Word swizzled(Word address, Word bytes) {
  return bytes == 0 ? address : address ^ (address >> 7 & (bytes / 16 - 1)) << 4;
}

struct Mbarrier {
  static Mbarrier& at(Word address) { return *reinterpret_cast<Mbarrier*>(shared(address, sizeof(Mbarrier))); }

  void count(int arrivals, int64_t more_bytes) {
    bytes += static_cast<int32_t>(more_bytes);
    pending = static_cast<int16_t>(pending - arrivals);
    if (pending < 0) fault("an mbarrier has too many arrivals");
    if (pending > 0 || bytes != 0) return;
    pending = static_cast<int16_t>(expected);
    parity ^= 1;
  }

  int32_t bytes;
  int16_t pending;
  uint16_t expected : 15;
  uint16_t parity : 1;
};

// The operands are the destination, the map, the mbarrier, the mask of blocks, and the coordinates.
void load_box(const Word* x, int rank, bool multicasts) {
  const auto& map = *std::bit_cast<const TensorMap*>(x[1]);
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= map.box[axis];
  for (Word block = 0; block < 16; ++block) {
    if (multicasts ? (x[3] >> block & 1) == 0 : block != own_rank()) continue;
    shared(x[0], 128);
    for (int64_t i = 0; i < count; ++i) {
      const char* from = map.data;
      for (int64_t axis = 0, rest = i; axis < rank && from != nullptr; rest /= map.box[axis++]) {
        const Word place = static_cast<int32_t>(x[4 + axis]) + rest % map.box[axis];
        from = place < map.extents[axis] ? from + place * map.strides[axis] : nullptr;
      }
      char* to = shared(swizzled(in_block(x[0], block) + i * map.strides[0], map.swizzle_bytes), 1);
      from != nullptr ? std::memcpy(to, from, map.strides[0]) : std::memset(to, 0, map.strides[0]);
    }
    Mbarrier::at(in_block(x[2], block)).count(0, -count * static_cast<int64_t>(map.strides[0]));
  }
}

void move_matrices(Word* x, bool transposes, bool stores) {
  as_a_warp(x, [&](const Lanes& lanes) {
    for (int i = 0; i < 4 * kWarpSize; ++i) {
      const int lane = i % kWarpSize;
      const auto element = [&](int second) {
        const int row = transposes ? lane % 4 * 2 + second : lane / 4;
        auto* line = reinterpret_cast<uint16_t*>(shared(lanes[i / kWarpSize * 8 + row][stores ? 0 : 4], 16));
        return line + (transposes ? lane / 4 : lane % 4 * 2 + second);
      };
      Word& fragment = lanes[lane][i / kWarpSize + (stores ? 1 : 0)];
      if (stores) {
        std::memcpy(element(0), &fragment, 4);
      } else {
        fragment = pair_of(*element(0), *element(1));
      }
    }
  });
}

// sums[16, columns] += a(row, k) b(k, column), where the lanes' first operands are the sums.
void multiply(const Lanes& lanes, int columns, int depth, bool adds, const auto& a, const auto& b) {
  std::array<std::array<float, 16>, 16> left{};
  std::array<float, 16> right{};
  for (int i = 0; i < 16 * depth; ++i) left[i / 16][i % 16] = a(i % 16, i / 16);
  for (int column = 0; column < columns; ++column) {
    for (int k = 0; k < depth; ++k) right[k] = b(k, column);
    std::array<double, 16> sums{};
    for (int i = 0; i < 16 * depth; ++i) sums[i % 16] += static_cast<double>(left[i / 16][i % 16]) * right[i / 16];
    for (int row = 0; row < 16; ++row) {
      Word& sum = lanes[row % 8 * 4 + column % 8 / 2][column / 8 * 4 + row / 8 * 2 + column % 2];
      sum = as_word(static_cast<float>(sums[row] + (adds ? as_float(sum) : 0)));
    }
  }
}

template <class Half>
auto fragment_of_a(const Lanes& lanes, int first) {
  return [&lanes, first](int row, int k) {
    return Half::widen(lanes[row % 8 * 4 + k % 8 / 2][first + k / 8 * 2 + row / 8] >> k % 2 * 16);
  };
}

template <class Half>
void mma(Word* x) {
  as_a_warp(x, [](const Lanes& lanes) {
    multiply(lanes, 8, 16, true, fragment_of_a<Half>(lanes, 4),
             [&](int k, int column) { return Half::widen(lanes[column * 4 + k % 8 / 2][8 + k / 8] >> k % 2 * 16); });
  });
}

// Through a descriptor of tiles with 128-byte swizzles. `line` is along M or N.
template <class Half>
float described(Word descriptor, int line, int k, bool is_transposed) {
  const auto field = [&](int shift) { return (descriptor >> shift & 0x3FFF) << 4; };
  const Word offset = is_transposed ? line / 64 * field(16) + k / 8 * field(32) + Word(k % 8 * 128 + line % 64 * 2)
                                    : line / 8 * field(32) + Word(line % 8 * 128 + k * 2);
  return Half::widen(*reinterpret_cast<uint16_t*>(shared(in_block(swizzled(field(0) + offset, 128), own_rank()), 2)));
}

// After the sums, which come in fours, are whether to add, A as a descriptor or a fragment, and B.
template <class Half>
void wgmma(Word* x, int count, bool a_is_shared) {
  const int sums = count - (a_is_shared ? 3 : 7);
  const auto top = static_cast<int>(emulated_place.thread.x / kWarpSize % 4 * 16);
  as_a_warp(x, [&](const Lanes& lanes) {
    const auto in_registers = fragment_of_a<Half>(lanes, sums + 1);
    const auto a = [&](int row, int k) {
      return a_is_shared ? described<Half>(x[sums + 1], top + row, k, false) : in_registers(row, k);
    };
    multiply(lanes, 2 * sums, 16, x[sums] != 0, a, [&](int k, int column) {
      return described<Half>(x[sums + (a_is_shared ? 2 : 5)], column, k, !a_is_shared && x[sums + 6] != 0);
    });
  });
}

Word e4m3_of(Word value) { return braze::to_e4m3(as_float(value)).bits; }
Word from_e4m3(Word code) { return F16::narrow(E4M3<0>::widen(code)); }
Word finite_bf16(Word value) { return BF16::narrow(std::clamp(as_float(value), -0x1.FEp127F, 0x1.FEp127F)); }
float tf32(Word value) { return as_float(value & ~Word{0x1FFF}); }

void store_four(Word address, const Word* values) {
  for (int i = 0; i < 4; ++i) std::memcpy(shared(address, 16) + i * sizeof(float), values + i, sizeof(float));
}

}  // namespace

#define PTX(name) extern "C" void ptx_##name([[maybe_unused]] Word* x, [[maybe_unused]] int count)

PTX(cvt_f32_f16) { x[0] = as_word(F16::widen(x[1])); }
PTX(cvt_rn_f16_f32) { x[0] = F16::narrow(as_float(x[1])); }
PTX(cvt_rn_bf16_f32) { x[0] = BF16::narrow(as_float(x[1])); }
PTX(cvt_rn_f16x2_f32) { x[0] = pair_of(F16::narrow(as_float(x[2])), F16::narrow(as_float(x[1]))); }
PTX(cvt_rn_bf16x2_f32) { x[0] = pair_of(BF16::narrow(as_float(x[2])), BF16::narrow(as_float(x[1]))); }
PTX(cvt_rn_satfinite_bf16x2_f32) { x[0] = pair_of(finite_bf16(x[2]), finite_bf16(x[1])); }
PTX(cvt_rn_satfinite_e4m3x2_f32) { x[0] = pair_of(e4m3_of(x[2]), e4m3_of(x[1]), 8); }
PTX(cvt_rn_f16x2_e4m3x2) { x[0] = pair_of(from_e4m3(x[1]), from_e4m3(x[1] >> 8)); }
PTX(ex2_approx_ftz_f32) { x[0] = as_word(as_float(x[1]) < -126 ? 0 : std::exp2(as_float(x[1]))); }
PTX(lop3_b32) { x[0] = (x[0] & x[1]) | x[2]; }  // the only table in use
PTX(add_rn_f16x2) {
  x[0] = on_pairs<F16>(x, [](auto at) { return at(0) + at(1); });
}
PTX(mul_rn_f16x2) {
  x[0] = on_pairs<F16>(x, [](auto at) { return at(0) * at(1); });
}
PTX(fma_rn_bf16x2) {
  x[0] = on_pairs<BF16>(x, [](auto at) { return std::fma(at(0), at(1), at(2)); });
}

PTX(ld_global_cs_v4_u32) { std::copy_n(reinterpret_cast<const uint32_t*>(global(x[4])), 4, x); }
PTX(cp_async_cg_shared_global) { start_copy(shared(x[0], 16), x[2] != 0 ? global(x[1]) : nullptr); }
PTX(cp_async_cg_shared_global_if) {
  if (x[2] != 0) start_copy(shared(x[0], 16), global(x[1]));
}
PTX(cp_async_commit_group) { commit_copies(); }
PTX(cp_async_wait_group) { finish_copies(x[0]); }
PTX(ldmatrix_sync_aligned_x4_shared_b16) { move_matrices(x, false, false); }
PTX(ldmatrix_sync_aligned_x4_trans_shared_b16) { move_matrices(x, true, false); }
PTX(stmatrix_sync_aligned_x4_shared_b16) { move_matrices(x, false, true); }

PTX(mma_sync_aligned_row_col_f32_f16_f16_f32) { mma<F16>(x); }
PTX(mma_sync_aligned_row_col_f32_bf16_bf16_f32) { mma<BF16>(x); }
PTX(mma_sync_aligned_row_col_f32_e4m3_e4m3_f32) {
  mma<E4M3<0>>(x);
  mma<E4M3<8>>(x);
}
PTX(mma_sync_aligned_row_col_f32_tf32_tf32_f32) {
  as_a_warp(x, [](const Lanes& lanes) {
    multiply(
        lanes, 8, 8, true, [&](int row, int k) { return tf32(lanes[row % 8 * 4 + k % 4][4 + k / 4 * 2 + row / 8]); },
        [&](int k, int column) { return tf32(lanes[column * 4 + k % 4][8 + k / 4]); });
  });
}
PTX(wgmma_mma_async_sync_aligned_f32_f16_f16) { wgmma<F16>(x, count, true); }
PTX(wgmma_mma_async_sync_aligned_f32_bf16_bf16) { wgmma<BF16>(x, count, true); }
PTX(wgmma_mma_async_sync_aligned_f32_e4m3_e4m3) {
  wgmma<E4M3<0>>(x, count, true);
  x[count - 3] = 1;
  wgmma<E4M3<8>>(x, count, true);
}
PTX(wgmma_mma_async_sync_aligned_f32_f16_f16_from_registers) { wgmma<F16>(x, count, false); }
PTX(wgmma_mma_async_sync_aligned_f32_bf16_bf16_from_registers) { wgmma<BF16>(x, count, false); }

// Blocks run in order, so what one waits for is there already, or never will be.
PTX(st_release_gpu_global_u64) { std::memcpy(std::bit_cast<void*>(x[0]), x + 1, sizeof(Word)); }
PTX(ld_acquire_gpu_global_u64) { std::memcpy(x, global(x[1]), sizeof(Word)); }

PTX(bar_sync) { at_named_barrier(x[0], static_cast<int>(x[1]), true); }
PTX(bar_arrive) { at_named_barrier(x[0], static_cast<int>(x[1]), false); }
PTX(barrier_cluster_arrive) { arrive_in_cluster(); }
PTX(barrier_cluster_arrive_relaxed) { arrive_in_cluster(); }
PTX(barrier_cluster_wait) { wait_for_cluster(); }
PTX(mapa_shared_cluster_u32) { x[0] = in_block(x[0], x[1]); }
PTX(mapa_u64) { x[0] = std::bit_cast<Word>(shared(in_block(x[0] - std::bit_cast<Word>(emulated_smem), x[1]), 1)); }
PTX(st_shared_cluster_v4_f32) { store_four(x[0], x + 1); }

PTX(mbarrier_init_shared_cta_b64) {
  Mbarrier::at(x[0]) = {0, static_cast<int16_t>(x[1]), static_cast<uint16_t>(x[1]), 0};
}
PTX(mbarrier_arrive_shared_cta_b64) { Mbarrier::at(x[0]).count(1, 0); }
PTX(mbarrier_arrive_shared_cluster_b64) { Mbarrier::at(x[0]).count(1, 0); }
PTX(mbarrier_arrive_expect_tx_shared_cta_b64) { Mbarrier::at(x[0]).count(1, static_cast<int64_t>(x[1])); }
PTX(mbarrier_try_wait_parity_shared_cta_b64) {
  wait_until([&] { return Mbarrier::at(x[0]).parity != x[1]; });
}
PTX(st_async_shared_cluster_v4_f32) {
  store_four(x[0], x + 2);
  Mbarrier::at(x[1]).count(0, -16);
}
PTX(cp_async_bulk_shared_cluster_global) {
  std::memcpy(shared(x[0], 16), global(x[1]), x[2]);
  Mbarrier::at(x[3]).count(0, -static_cast<int64_t>(x[2]));
}
PTX(cp_async_bulk_tensor_shared_cluster_global) { load_box(x, count - 4, false); }
PTX(cp_async_bulk_tensor_shared_cluster_global_multicast_cluster) { load_box(x, count - 4, true); }

}  // namespace emulator
