// Turning output off around code that runs again.
#include "Runtime/Foreign.h"

namespace loopgrad {
namespace {

/// (change) -> (). Output is skipped while the sum of the changes is not zero.
const char *mute(Call *call, const Slot *, Slot *frame) {
  call->muted += frame[0].integer;
  return nullptr;
}

const Registration registered("mute", mute);

} // namespace
} // namespace loopgrad
