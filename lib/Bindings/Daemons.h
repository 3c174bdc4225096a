// Daemon threads that are in our code when Python exits.
#pragma once

#include <type_traits>
#include <unistd.h>

namespace loopgrad {

/// Calls `function`, a function of Python's or NumPy's C API that may take the GIL. While Python
/// exits, that ends a daemon thread by unwinding its stack, and our destructors would then run
/// without the GIL. Such a thread waits here for the process to end.
template <typename Function, typename... Arguments>
auto callOrPark(Function function, Arguments... arguments) {
  struct Parking {
    ~Parking() {
      while (!returned)
        pause();
    }
    bool returned = false;
  } parking;
  if constexpr (std::is_void_v<decltype(function(arguments...))>) {
    function(arguments...);
    parking.returned = true;
  } else {
    auto result = function(arguments...);
    parking.returned = true;
    return result;
  }
}

} // namespace loopgrad
