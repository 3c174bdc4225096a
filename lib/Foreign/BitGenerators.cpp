#include "Foreign/BitGenerators.h"

#include <algorithm>

namespace loopgrad {
namespace {

using Wide = unsigned __int128;

Wide wide(uint64_t high, uint64_t low) { return Wide(high) << 64 | low; }

uint64_t rotateRight(uint64_t x, unsigned count) { return x >> count | x << (-count & 63); }

/// A step of the congruential generator, whose words are its state and increment, low halves first.
void advance(uint64_t *words, Wide multiplier) {
  Wide next = wide(words[1], words[0]) * multiplier + wide(words[3], words[2]);
  words[0] = next, words[1] = next >> 64;
}

uint64_t pcg64(RandomState *state) {
  uint64_t *words = state->words();
  advance(words, wide(0x2360ed051fc65da4, 0x4385df649fccf645));
  return rotateRight(words[0] ^ words[1], words[1] >> 58);
}

uint64_t pcg64Dxsm(RandomState *state) {
  constexpr uint64_t multiplier = 0xda942042e4dd58b5;
  uint64_t *words = state->words(), mixed = (words[1] ^ words[1] >> 32) * multiplier;
  mixed = (mixed ^ mixed >> 48) * (words[0] | 1);
  advance(words, multiplier);
  return mixed;
}

uint64_t sfc64(RandomState *state) {
  uint64_t *words = state->words(), result = words[0] + words[1] + words[3]++;
  words[0] = words[1] ^ words[1] >> 11;
  words[1] = words[2] * 9;
  words[2] = rotateRight(words[2], 40) + result;
  return result;
}

/// Philox4x64-10. Its words are the counter, the key, and the last block.
uint64_t philox(RandomState *state) {
  uint64_t *counter = state->words(), *block = counter + 6;
  if (state->position >= 4) {
    for (int k = 0; k < 4 && ++counter[k] == 0; ++k) {
    }
    std::copy_n(counter, 4, block);
    for (uint64_t round = 0; round < 10; ++round) {
      Wide first = Wide(block[0]) * 0xd2e7470ee14c6c93,
           second = Wide(block[2]) * 0xca5a826395121157;
      block[0] = uint64_t(second >> 64) ^ block[1] ^ (counter[4] + round * 0x9e3779b97f4a7c15);
      block[2] = uint64_t(first >> 64) ^ block[3] ^ (counter[5] + round * 0xbb67ae8584caa73b);
      block[1] = second, block[3] = first;
    }
    state->position = 0;
  }
  return block[state->position++];
}

template <uint64_t next(RandomState *)>
uint32_t halves(RandomState *state) {
  if (state->hasHalf) {
    state->hasHalf = 0;
    return state->half;
  }
  uint64_t both = next(state);
  state->hasHalf = 1, state->half = both >> 32;
  return both;
}

template <uint64_t next(RandomState *)>
double fraction(RandomState *state) {
  return int64_t(next(state) >> 11) * 0x1p-53;
}

template <uint64_t next(RandomState *)>
constexpr BitGenerator ofWords = {nullptr, next, halves<next>, fraction<next>, next};

/// The Mersenne Twister. Each word holds two of its 32-bit numbers.
uint32_t twister(RandomState *state) {
  constexpr int size = 624, shift = 397;
  auto *key = reinterpret_cast<uint32_t *>(state->words());
  if (state->position >= size) {
    auto twist = [key](int k, int next, int far) {
      uint32_t y = (key[k] & 0x80000000) | (key[next] & 0x7fffffff);
      key[k] = key[far] ^ y >> 1 ^ (-(y & 1) & 0x9908b0df);
    };
    for (int k = 0; k < size - shift; ++k)
      twist(k, k + 1, k + shift);
    for (int k = size - shift; k < size - 1; ++k)
      twist(k, k + 1, k + shift - size);
    twist(size - 1, 0, shift - 1);
    state->position = 0;
  }
  uint32_t y = key[state->position++];
  y ^= y >> 11;
  y ^= y << 7 & 0x9d2c5680;
  y ^= y << 15 & 0xefc60000;
  return y ^ y >> 18;
}

uint64_t twisterPair(RandomState *state) {
  uint64_t high = twister(state);
  return high << 32 | twister(state);
}

double twisterFraction(RandomState *state) {
  int64_t high = twister(state) >> 5;
  return (high << 26 | twister(state) >> 6) * 0x1p-53;
}

uint64_t twisterRaw(RandomState *state) { return twister(state); }

constexpr BitGenerator engines[] = {
    ofWords<pcg64>,
    ofWords<pcg64Dxsm>,
    ofWords<sfc64>,
    ofWords<philox>,
    {nullptr, twisterPair, twister, twisterFraction, twisterRaw},
};

} // namespace

BitGenerator bitGenerator(int64_t kind, void *state) {
  BitGenerator found = engines[kind];
  found.state = static_cast<RandomState *>(state);
  return found;
}

} // namespace loopgrad
