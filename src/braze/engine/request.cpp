#include "braze/engine/request.h"

#include <array>

namespace braze {

std::string_view name_of(FinishReason reason) {
  constexpr std::array kNames{"unfinished", "stop_id", "max_new_tokens", "context_full", "cancelled", "failed"};
  return kNames.at(static_cast<size_t>(reason));
}

}  // namespace braze
