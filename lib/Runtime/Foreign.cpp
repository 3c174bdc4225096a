#include "Runtime/Foreign.h"

#include <map>

namespace loopgrad {
namespace {

std::map<std::string, ForeignFunction> &registered() {
  static std::map<std::string, ForeignFunction> functions;
  return functions;
}

} // namespace

Registration::Registration(const char *name, ForeignFunction function) {
  registered().emplace(name, function);
}

ForeignFunction findForeign(const std::string &name) {
  auto found = registered().find(name);
  return found == registered().end() ? nullptr : found->second;
}

} // namespace loopgrad
