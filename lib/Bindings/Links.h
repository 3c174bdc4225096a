// Linking a program's foreign calls to native functions and to Python.
#pragma once

#include "Runtime/Foreign.h"

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <memory>
#include <optional>

namespace loopgrad {

/// A Python function, with the types of its frame.
struct Callback {
  /// A type, and the rank of an array.
  using Operand = std::pair<pybind11::dtype, std::optional<size_t>>;

  pybind11::object function;
  std::vector<Operand> inputs, outs;
  std::vector<pybind11::dtype> scalars;
};

/// A program's foreign calls, by the numbers of their checks.
class Links {
public:
  void addNative(size_t check, bool isOutput, const std::string &name,
                 const std::vector<int64_t> &data);
  void addCallback(size_t check, bool isOutput, Callback callback);

  const Link *table() const { return links.data(); }

private:
  void add(size_t check, Link link);

  std::vector<Link> links;
  std::vector<std::shared_ptr<Callback>> callbacks; // A copy's links point to the same ones.
};

void defineLinks(pybind11::module_ &module);

} // namespace loopgrad
