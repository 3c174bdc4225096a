// The saved states of a budget's loops, packed into one buffer in the order of saving.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace loopgrad {

struct Call;

struct Checkpoint {
  int64_t loop;
  int64_t step;  // -1 for the loop's fixed inputs.
  int64_t taped; // The bytes that the earlier steps would push.
  int64_t offset;
};

class Checkpoints {
public:
  explicit Checkpoints(Call *call) : call(call) {}

  /// The bytes in use, the list's included.
  int64_t bytes() const { return top + int64_t(list.size() * sizeof(Checkpoint)); }
  const Checkpoint &last() const { return list.back(); }
  /// The position in the list of a loop's fixed inputs. Its states follow them.
  size_t first(int64_t loop) const;

  /// The address of `size` more bytes. The buffer should not outgrow `expected` bytes.
  char *append(int64_t size, int64_t expected);
  char *at(int64_t offset) const { return buffer + offset; }

  /// Forgets the last checkpoint. Its bytes stay until the next change.
  void drop();
  /// Keeps a loop's first state, and each `stride`th after it.
  void thin(int64_t loop, int64_t stride);
  /// Gives the pages beyond `size` bytes back to the system, and the whole buffer if it is empty.
  void shrink(int64_t size);

  std::vector<Checkpoint> list;
  int64_t top = 0;

private:
  Call *call;
  char *buffer = nullptr;
  int64_t capacity = 0, touched = 0;
};

} // namespace loopgrad
