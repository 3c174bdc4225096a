// The functions that `diff.foreign` calls. The native ones are in lib/Foreign.
#pragma once

#include "Runtime/Call.h"

#include <string>

namespace loopgrad {

/// `data` is what the function was linked with. `frame` has the op's inputs, its outs, and a slot
/// for each scalar result. A scalar fills one slot. An array is a pointer to dense row-major data,
/// then one slot for each extent.
///
/// Returns null, or static text such as "ValueError: why" to end the call with that exception.
/// It runs without the GIL, may use the call's services, and may throw only std::bad_alloc.
using ForeignFunction = const char *(*)(Call *call, const Slot *data, Slot *frame);

/// What one `diff.foreign` is linked to.
struct Link {
  ForeignFunction function = nullptr;
  std::vector<Slot> data;
  bool isOutput = false;
};

/// A static one gives a function the name by which `Native` in Python finds it.
struct Registration {
  Registration(const char *name, ForeignFunction function);
};

/// Null if no function has that name.
ForeignFunction findForeign(const std::string &name);

} // namespace loopgrad
