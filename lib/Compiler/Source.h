#pragma once

#include "llvm/Support/MemoryBuffer.h"

#include <string_view>

namespace loopgrad {

/// A copy of a file's content, aligned to a page. MLIR refuses bytecode in a buffer that is less
/// aligned than the resources in it.
std::unique_ptr<llvm::MemoryBuffer> sourceBuffer(std::string_view content, const std::string &name);

} // namespace loopgrad
