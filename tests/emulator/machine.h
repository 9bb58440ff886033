// The emulated GPU's threads, as kernels and the driver see them. One cluster runs at a time, each thread on a fiber.
#pragma once

using EmulatedWord = unsigned long long;

struct EmulatedPlace {
  struct {
    unsigned x;
  } thread, block, grid, block_size;
};

struct EmulatedKernel {
  void (*run)(void** parameters);
  unsigned long parameter_bytes[2];  // NOLINT(modernize-avoid-c-arrays)
};

extern "C" {
extern EmulatedPlace emulated_place;
// A shared address counts from here, with the block's rank in its cluster from bit 24 on.
extern char* const emulated_smem;

char* emulated_dynamic_smem();
char* emulated_static_smem(const void* variable, unsigned long bytes);
// Each lane's word, once all those of the mask have given one. They last until their next exchange.
const EmulatedWord* emulated_exchange(EmulatedWord word, unsigned mask = ~0U);
void emulated_sync_block();
}
