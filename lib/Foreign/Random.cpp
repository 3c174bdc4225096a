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

/// One permutation after another. The parameter is their length.
const char *permutation(Call *, const Slot *data, Slot *frame) {
  Draw<int64_t> draw(data, frame, 1);
  int64_t length = vectorAt<int64_t>(frame, 0)[0];
  for (int64_t *row = draw.out.data; row < draw.out.data + draw.out.size; row += length) {
    std::iota(row, row + length, int64_t(0));
    for (int64_t k = length - 1; k > 0; --k)
      std::swap(row[k], row[draw.numpy<uint64_t>(uint64_t(k))]);
  }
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

/// By Marsaglia and Tsang's method, or below a shape of 1 by rejection from a power and an
/// exponential.
double legacyGamma(BitGenerator &bits, double shape) {
  if (shape == 0 || shape == 1)
    return shape == 0 ? 0 : legacyExponential(bits);
  while (shape < 1) {
    double u = bits.uniform(), limit = legacyExponential(bits);
    double tail = u <= 1 - shape ? 0 : -std::log((1 - u) / shape);
    double x = std::pow(u <= 1 - shape ? u : 1 - shape + shape * tail, 1 / shape);
    if (x <= limit + tail)
      return x;
  }
  for (double d = shape - 1. / 3, c = 1 / std::sqrt(9 * d);;) {
    double x = legacyNormal(bits), v = 1 + c * x;
    if (v <= 0)
      continue;
    double cube = v * v * v, u = bits.uniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) ||
        std::log(u) < 0.5 * x * x + d * (1 - cube + std::log(cube)))
      return d * cube;
  }
}

double legacyChisquare(BitGenerator &bits, double df) { return 2 * legacyGamma(bits, df / 2); }

double legacyT(BitGenerator &bits, double df) {
  double normal = legacyNormal(bits);
  return std::sqrt(df / 2) * normal / std::sqrt(legacyGamma(bits, df / 2));
}

/// From two gamma deviates, or by Jöhnk's method if neither parameter exceeds 1.
double legacyBeta(BitGenerator &bits, double a, double b) {
  while (a <= 1 && b <= 1) {
    double u = bits.uniform(), v = bits.uniform(), x = std::pow(u, 1 / a), y = std::pow(v, 1 / b);
    if (x + y == 0) // Both have underflowed.
      return 1 / (1 + std::exp(std::log(v) / b - std::log(u) / a));
    if (x + y <= 1)
      return x / (x + y);
  }
  double first = legacyGamma(bits, a);
  return first / (first + legacyGamma(bits, b));
}

/// By inversion, which `RandomState` uses up to a mean of 30 for the rarer outcome.
double legacyBinomial(BitGenerator &bits, double n, double p) {
  if (p > 0.5)
    return n - legacyBinomial(bits, n, 1 - p);
  double q = 1 - p, none = std::exp(n * std::log(q));
  for (double most = std::floor(std::min(n, n * p + 10 * std::sqrt(n * p * q + 1)));;) {
    double u = bits.uniform(), mass = none;
    for (double k = 0; k <= most; ++k) {
      if (u <= mass)
        return k;
      u -= mass;
      mass = (n - k) * p * mass / ((k + 1) * q);
    }
  }
}

template <auto sample, int... numbers>
const char *legacy(Call *, const Slot *data, Slot *frame) {
  Draw<double> draw(data, frame, sizeof...(numbers));
  return draw.each([&]([[maybe_unused]] int64_t k) {
    return sample(draw.bits, vectorAt<double>(frame, numbers)[k]...);
  });
}

const Registration registered[] = {
    {"random.fill", fill},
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
    {"random.legacy_standard_gamma", legacy<legacyGamma, 0>},
    {"random.legacy_chisquare", legacy<legacyChisquare, 0>},
    {"random.legacy_standard_t", legacy<legacyT, 0>},
    {"random.legacy_beta", legacy<legacyBeta, 0, 1>},
    {"random.legacy_binomial", legacy<legacyBinomial, 0, 1>},
};

} // namespace
} // namespace loopgrad
