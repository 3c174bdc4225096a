// Drawing arrays from NumPy's distributions. python/loopgrad/runtime/foreign/random.py links these.
//
// `data` has the kind of bit generator, then the address of a function of NumPy's C interface. A
// frame has the parameters, the state and the result, all vectors. A parameter has one element, or
// one for each of the result's.
#include "Foreign/BitGenerators.h"
#include "Runtime/Foreign.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace loopgrad {
namespace {

template <typename T>
struct Vector {
  T *data;
  int64_t size;

  T operator[](int64_t k) const { return data[size == 1 ? 0 : k]; }
};

template <typename T>
Vector<T> vectorAt(const Slot *frame, int number) {
  return {static_cast<T *>(frame[2 * number].pointer), frame[2 * number + 1].integer};
}

template <typename Result>
struct Draw {
  BitGenerator bits;
  Vector<Result> out;
  void *address;

  Draw(const Slot *data, const Slot *frame, int parameters)
      : bits(bitGenerator(data[0].integer, frame[2 * parameters].pointer)),
        out(vectorAt<Result>(frame, parameters + 1)), address(data[1].pointer) {}

  template <typename Returned, typename... Arguments>
  Returned numpy(Arguments... arguments) {
    return reinterpret_cast<Returned (*)(BitGenerator *, Arguments...)>(address)(&bits,
                                                                                 arguments...);
  }

  template <typename Function>
  const char *each(Function draw) {
    for (int64_t k = 0; k < out.size; ++k)
      out.data[k] = draw(k);
    return nullptr;
  }
};

const char *fill(Call *, const Slot *data, Slot *frame) {
  Draw<char> draw(data, frame, 0);
  draw.numpy<void>(draw.out.size, draw.out.data);
  return nullptr;
}

template <typename Result, int... numbers>
const char *elementwise(Call *, const Slot *data, Slot *frame) {
  Draw<Result> draw(data, frame, sizeof...(numbers));
  return draw.each([&]([[maybe_unused]] int64_t k) {
    return draw.template numpy<Result>(vectorAt<double>(frame, numbers)[k]...);
  });
}

const char *binomial(Call *, const Slot *data, Slot *frame) {
  Draw<int64_t> draw(data, frame, 2);
  double cache[32] = {}; // Room for NumPy's `binomial_t`, which starts with a flag.
  return draw.each([&](int64_t k) {
    return draw.numpy<int64_t>(vectorAt<double>(frame, 1)[k], vectorAt<int64_t>(frame, 0)[k],
                               &cache);
  });
}

/// Integers from the first parameter, up to its sum with the second.
template <bool isMasked>
const char *bounded(Call *, const Slot *data, Slot *frame) {
  Draw<uint64_t> draw(data, frame, 2);
  Vector<uint64_t> low = vectorAt<uint64_t>(frame, 0), range = vectorAt<uint64_t>(frame, 1);
  int64_t run = low.size == 1 && range.size == 1 ? draw.out.size : 1;
  for (int64_t k = 0; k < draw.out.size; k += run)
    draw.numpy<void>(low[k], range[k], run, isMasked, draw.out.data + k);
  return nullptr;
}

const char *permutation(Call *, const Slot *data, Slot *frame) {
  Draw<int64_t> draw(data, frame, 0);
  std::iota(draw.out.data, draw.out.data + draw.out.size, int64_t(0));
  for (int64_t k = draw.out.size - 1; k > 0; --k)
    std::swap(draw.out.data[k], draw.out.data[draw.numpy<uint64_t>(uint64_t(k))]);
  return nullptr;
}

/// Positions in the first parameter, which has their cumulative probabilities.
const char *weighted(Call *, const Slot *data, Slot *frame) {
  Draw<int64_t> draw(data, frame, 1);
  auto [first, size] = vectorAt<double>(frame, 0);
  auto isBelow = [total = first[size - 1]](double u, double sum) { return u < sum / total; };
  return draw.each([&, first = first, size = size](int64_t) {
    return std::upper_bound(first, first + size - 1, draw.bits.uniform(), isBelow) - first;
  });
}

// `RandomState` has samplers of its own. NumPy keeps their streams fixed, but does not export them.

/// Marsaglia's polar method, which gives two deviates at a time.
double legacyNormal(BitGenerator &bits) {
  RandomState &state = *bits.state;
  if (std::exchange(state.hasGauss, 0))
    return std::exchange(state.gauss, 0);
  for (;;) {
    double x = 2 * bits.uniform() - 1, y = 2 * bits.uniform() - 1, square = x * x + y * y;
    if (square < 1 && square != 0) {
      double factor = std::sqrt(-2 * std::log(square) / square);
      state.hasGauss = 1, state.gauss = factor * x;
      return factor * y;
    }
  }
}

double legacyExponential(BitGenerator &bits) { return -std::log(1 - bits.uniform()); }

template <double sample(BitGenerator &)>
const char *legacy(Call *, const Slot *data, Slot *frame) {
  Draw<double> draw(data, frame, 0);
  return draw.each([&](int64_t) { return sample(draw.bits); });
}

const Registration registered[] = {
    {"random.fill", fill},
    {"random.real0", elementwise<double>},
    {"random.real1", elementwise<double, 0>},
    {"random.real2", elementwise<double, 0, 1>},
    {"random.count1", elementwise<int64_t, 0>},
    {"random.binomial", binomial},
    {"random.bounded", bounded<false>},
    {"random.masked", bounded<true>},
    {"random.permutation", permutation},
    {"random.weighted", weighted},
    {"random.legacy_normal", legacy<legacyNormal>},
    {"random.legacy_exponential", legacy<legacyExponential>},
};

} // namespace
} // namespace loopgrad
