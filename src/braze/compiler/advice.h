// Notes on what will make a GPU model slow, and what to do about it.
#pragma once

#include <span>

#include "braze/compiler/compiler.h"
#include "braze/tuner/tuner.h"

namespace braze {

// Says what --precision f16 is for, if most products are in f32 and nobody asked for that: once in a process, since
// torch.compile may bring many graphs. Also names the real work that only a plain kernel takes, and why.
void advise(std::span<const Problem> problems, std::span<const Choice> choices, const Target& target,
            const CompileOptions& options);

}  // namespace braze
