// Fourier transforms whose length is known only at run time. Other lengths get generated code.
//
// Each lane of a vector holds a signal of its own, so Stockham's passes need no shuffles. A single
// signal is made a matrix by the four-step algorithm, and a length with a large prime factor
// becomes a convolution (Bluestein's algorithm).
#include "Runtime/Foreign.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_CHIP __attribute__((flatten, noinline, target_clones("avx512f", "fma", "default")))
#else
#define FOR_EACH_CHIP
#endif

namespace loopgrad {
namespace {

constexpr int64_t largestRadix = 128;
constexpr size_t mostPlanBytes = 32 << 20; // For each thread and type
constexpr int64_t longestBatched = 2048;   // Two buffers of longer columns outgrow the cache.

template <class T>
constexpr int64_t lanes = 64 / sizeof(T);

template <class T>
struct Simd {
  typedef T Vector __attribute__((vector_size(64), aligned(sizeof(T)), may_alias));
};

template <class E>
struct Complex {
  E re, im;
  Complex operator+(const Complex &z) const { return {re + z.re, im + z.im}; }
  Complex operator-(const Complex &z) const { return {re - z.re, im - z.im}; }
  template <class F>
  Complex operator*(const Complex<F> &z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  template <class F>
  Complex scaled(F factor) const {
    return {re * factor, im * factor};
  }
  Complex timesMinusI() const { return {im, -re}; }
};

/// One element of each of several signals.
template <class T>
using Row = Complex<typename Simd<T>::Vector>;

/// A complex vector, as its two parts.
template <class T>
struct Parts {
  T *re, *im;
  Parts operator+(int64_t k) const { return {re + k, im + k}; }
  Parts swapped() const { return {im, re}; }
  Complex<T> operator[](int64_t k) const { return {re[k], im[k]}; }
  void set(int64_t k, Complex<T> z) const { re[k] = z.re, im[k] = z.im; }
};

template <class T>
struct Table {
  std::vector<T> numbers;
  explicit Table(int64_t count = 0) : numbers(2 * count) {}
  Parts<T> parts() { return {numbers.data(), numbers.data() + numbers.size() / 2}; }
};

/// exp(-2πi k / n), as the product of two entries of short tables in extended precision.
class Roots {
public:
  explicit Roots(int64_t n) {
    while ((int64_t(1) << 2 * shift) < n)
      ++shift;
    long double turn = -2 * std::acos(-1.0L) / n;
    for (int64_t k = 0; k < int64_t(1) << shift; ++k)
      fine.push_back({std::cos(turn * k), std::sin(turn * k)});
    for (int64_t k = 0; k <= n; k += int64_t(1) << shift)
      coarse.push_back({std::cos(turn * k), std::sin(turn * k)});
  }

  template <class T>
  Complex<T> at(int64_t k) const {
    Complex<long double> z = coarse[k >> shift] * fine[k & (fine.size() - 1)];
    return {T(z.re), T(z.im)};
  }

private:
  int shift = 0;
  std::vector<Complex<long double>> fine, coarse;
};

std::vector<int64_t> radicesOf(int64_t n) {
  std::vector<int64_t> found;
  for (int64_t radix : {4, 2})
    for (; n % radix == 0; n /= radix)
      found.push_back(radix);
  for (int64_t radix = 3; n > 1; radix = radix * radix < n ? radix + 2 : n)
    for (; n % radix == 0; n /= radix)
      found.push_back(radix);
  return found;
}

/// About the cycles that a `Stockham` takes.
double passesCost(int64_t n) {
  double cost = 4;
  for (int64_t radix : radicesOf(n))
    cost += radix > largestRadix ? INFINITY : radix <= 5 ? 3 : 1 + 0.6 * radix;
  return n * cost;
}

/// The transform of one signal in each lane.
template <class T>
class Stockham {
public:
  explicit Stockham(int64_t n = 1) : n(n), radices(radicesOf(n)) {
    Roots all(n);
    for (int64_t k = 0; k < n; ++k)
      roots.push_back(all.at<T>(k));
  }

  /// `rows` has `n` elements, and room for as many more. Returns where the spectrum is.
  FOR_EACH_CHIP Row<T> *run(Row<T> *rows) const {
    Row<T> *other = rows + n;
    int64_t step = 1;
    for (int64_t radix : radices) {
      switch (radix) {
      case 2:
        pass<2>(radix, step, rows, other);
        break;
      case 3:
        pass<3>(radix, step, rows, other);
        break;
      case 4:
        pass<4>(radix, step, rows, other);
        break;
      case 5:
        pass<5>(radix, step, rows, other);
        break;
      case 7:
        pass<7>(radix, step, rows, other);
        break;
      default:
        pass<0>(radix, step, rows, other);
      }
      std::swap(rows, other);
      step *= radix;
    }
    return rows;
  }

  int64_t n;

private:
  /// A `Radix` of 0 stands for any odd one.
  template <int Radix>
  void pass(int64_t given, int64_t step, const Row<T> *from, Row<T> *to) const {
    const int64_t radix = Radix ? Radix : given, gap = n / radix;
    for (int64_t first = 0; first < gap; first += step)
      for (int64_t q = 0; q < step; ++q) {
        const Row<T> *x = from + first + q;
        Row<T> *y = to + first * radix + q;
        auto give = [&](int64_t k, const Row<T> &z) {
          y[k * step] = first && k ? z * roots[first * k] : z;
        };
        if constexpr (Radix == 2) {
          give(0, x[0] + x[gap]), give(1, x[0] - x[gap]);
        } else if constexpr (Radix == 4) {
          Row<T> a = x[0] + x[2 * gap], b = x[0] - x[2 * gap];
          Row<T> c = x[gap] + x[3 * gap], d = (x[gap] - x[3 * gap]).timesMinusI();
          give(0, a + c), give(1, b + d), give(2, a - c), give(3, b - d);
        } else {
          oddButterfly<Radix>(radix, x, gap, give);
        }
      }
  }

  /// Opposite elements share their cosines, and their sines up to the sign.
  template <int Radix, class Give>
  void oddButterfly(int64_t radix, const Row<T> *x, int64_t gap, Give give) const {
    constexpr int most = (Radix ? Radix : largestRadix) / 2 + 1;
    Row<T> sums[most], differences[most], total = x[0];
#pragma GCC unroll 3
    for (int64_t j = 1; j <= radix / 2; ++j) {
      sums[j] = x[j * gap] + x[(radix - j) * gap];
      differences[j] = x[j * gap] - x[(radix - j) * gap];
      total = total + sums[j];
    }
    give(0, total);
#pragma GCC unroll 3
    for (int64_t k = 1; k <= radix / 2; ++k) {
      Row<T> even = x[0], odd = {};
      int64_t turn = 0;
#pragma GCC unroll 3
      for (int64_t j = 1; j <= radix / 2; ++j) {
        turn += turn + k < radix ? k : k - radix;
        even = even + sums[j].scaled(roots[turn * gap].re);
        odd = odd + differences[j].scaled(roots[turn * gap].im);
      }
      give(k, even - odd.timesMinusI()), give(radix - k, even + odd.timesMinusI());
    }
  }

  std::vector<int64_t> radices;
  std::vector<Complex<T>> roots;
};

/// Copies the first `count` lanes. A whole vector is the common case, and takes one instruction.
template <class T>
void copyLanes(void *to, const void *from, int64_t count) {
  count == lanes<T> ? std::memcpy(to, from, 64) : std::memcpy(to, from, count * sizeof(T));
}

template <class T>
Row<T> load(Parts<T> from, int64_t count) {
  Row<T> row = {};
  copyLanes<T>(&row.re, from.re, count), copyLanes<T>(&row.im, from.im, count);
  return row;
}

template <class T>
void store(const Row<T> &row, Parts<T> to, int64_t count) {
  copyLanes<T>(to.re, &row.re, count), copyLanes<T>(to.im, &row.im, count);
}

/// Calls `each` with the start and the size of blocks of lanes. The last may overlap another.
template <class T, class Each>
void forEachBlock(int64_t size, Each each) {
  int64_t count = std::min(size, lanes<T>);
  for (int64_t start = 0; start < size; start += count)
    each(std::min(start, size - count), count);
}

/// `to[k] = from[k] * factors[k]`, and `to` is not `from`.
template <class T>
FOR_EACH_CHIP void multiply(Parts<T> from, Parts<T> factors, Parts<T> to, int64_t size) {
  forEachBlock<T>(size, [&](int64_t k, int64_t count) {
    store(load(from + k, count) * load(factors + k, count), to + k, count);
  });
}

/// The cost of the best way to write `n` as two factors for `FourStep`, and the first of them.
template <class T>
std::pair<double, int64_t> bestSplit(int64_t n) {
  auto blocks = [](int64_t size) { return (size + lanes<T> - 1) / lanes<T>; };
  std::pair<double, int64_t> best{INFINITY, 1};
  for (auto first = int64_t(std::sqrt(n)); first > 0; --first)
    if (int64_t second = n / first; n % first == 0) {
      double cost = blocks(second) * passesCost(first) + blocks(first) * passesCost(second) + 2 * n;
      best = cost < best.first ? std::pair(cost, first) : best;
    }
  return best;
}

/// The transform of one signal: of its columns as a matrix, and then of its rows.
template <class T>
class FourStep {
public:
  explicit FourStep(int64_t n) : first(bestSplit<T>(n).second), second(n / first.n), twiddles(n) {
    Roots roots(n);
    for (int64_t k = 0; k < first.n; ++k)
      for (int64_t j = 0; j < second.n; ++j)
        twiddles.parts().set(k * second.n + j, roots.at<T>(k * j));
  }

  int64_t size() const { return first.n * second.n; }
  int64_t workspace() const { return 2 * size() + 4 * lanes<T> * second.n; }

  /// `to` may be `from`.
  FOR_EACH_CHIP void run(Parts<T> from, Parts<T> to, T *work) {
    const int64_t height = first.n, width = second.n;
    auto *rows = reinterpret_cast<Row<T> *>(work);
    Parts<T> turned{work + 4 * lanes<T> * width, work + 4 * lanes<T> * width + size()};
    forEachBlock<T>(width, [&](int64_t j, int64_t count) {
      for (int64_t k = 0; k < height; ++k)
        rows[k] = load(from + (k * width + j), count);
      Row<T> *found = first.run(rows);
      for (int64_t k = 1; k < height; ++k)
        found[k] = found[k] * load(twiddles.parts() + (k * width + j), count);
      for (int64_t lane = 0; lane < count; ++lane)
        for (int64_t k = 0; k < height; ++k)
          turned.set((j + lane) * height + k, {found[k].re[lane], found[k].im[lane]});
    });
    forEachBlock<T>(height, [&](int64_t k, int64_t count) {
      for (int64_t j = 0; j < width; ++j)
        rows[j] = load(turned + (j * height + k), count);
      Row<T> *found = second.run(rows);
      for (int64_t j = 0; j < width; ++j)
        store(found[j], to + (j * height + k), count);
    });
  }

private:
  Stockham<T> first, second;
  Table<T> twiddles;
};

/// The cost of one signal's transform, and the length of the `FourStep` that does it.
template <class T>
std::pair<double, int64_t> bestLength(int64_t n) {
  std::pair<double, int64_t> best{bestSplit<T>(n).first, n};
  for (int64_t length : {1, 3, 5, 7, 9, 15, 25}) {
    while (length < 2 * n - 1)
      length *= 2;
    best = std::min(best, {2 * bestSplit<T>(length).first + length, length});
  }
  return best;
}

/// The transform of one signal of any length.
template <class T>
class Single {
public:
  explicit Single(int64_t n) : n(n), inner(bestLength<T>(n).second) {
    const int64_t length = inner.size();
    if (length == n)
      return;
    Roots roots(2 * n);
    chirp = Table<T>(n), kernel = Table<T>(length);
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
      Complex<T> z = roots.at<T>(square), share{z.re / length, -z.im / length};
      chirp.parts().set(k, z);
      kernel.parts().set(k, share), kernel.parts().set((length - k) % length, share);
    }
    std::vector<T> work(inner.workspace());
    inner.run(kernel.parts(), kernel.parts(), work.data());
  }

  int64_t workspace() const { return inner.workspace() + (inner.size() > n) * 4 * inner.size(); }

  void run(Parts<T> from, Parts<T> to, T *work) {
    const int64_t length = inner.size();
    if (length == n)
      return inner.run(from, to, work);
    T *rest = work + inner.workspace();
    Parts<T> x{rest, rest + length}, y = x + 2 * length;
    multiply(from, chirp.parts(), x, n);
    std::fill(x.re + n, x.re + length, 0), std::fill(x.im + n, x.im + length, 0);
    inner.run(x, x, work);
    multiply(x, kernel.parts(), y, length);
    inner.run(y.swapped(), y.swapped(), work);
    multiply(y, chirp.parts(), to, n);
  }

private:
  int64_t n;
  FourStep<T> inner;
  Table<T> chirp, kernel;
};

enum Kind { FromReal = 1, ToReal = 2, BothComplex = 3 };

/// The tables for one length and kind. An even real signal is a complex one of half the length.
template <class T>
struct Plan {
  Plan(int64_t n, bool isHalved) : single(isHalved ? n / 2 : n), untangling(isHalved * n / 2) {
    Roots roots(isHalved ? n : 1);
    for (int64_t k = 0; isHalved && k < n / 2; ++k)
      untangling.parts().set(k, roots.at<T>(k).timesMinusI().scaled(T(0.5)));
    if (n <= longestBatched && passesCost(n) < INFINITY) {
      batched = Stockham<T>(n);
      double alone = bestLength<T>(isHalved ? n / 2 : n).first + n;
      leastBatch = std::max<int64_t>(2, (passesCost(n) + 4 * n * lanes<T>) / alone);
    }
  }

  /// Recent ones are kept, and the result lasts until the next call.
  static Plan &of(int64_t n, bool isHalved) {
    static thread_local std::map<std::pair<int64_t, bool>, Plan> plans;
    static thread_local size_t bytes = 0;
    if (auto found = plans.find({n, isHalved}); found != plans.end())
      return found->second;
    if (bytes > mostPlanBytes)
      plans.clear(), bytes = 0;
    Plan &made = plans.try_emplace({n, isHalved}, n, isHalved).first->second;
    bytes += 2 * sizeof(T) * made.single.workspace();
    return made;
  }

  Single<T> single;
  Table<T> untangling;
  Stockham<T> batched;
  int64_t leastBatch = INT64_MAX;
};

/// One call, along the middle axis of three.
///
/// A real signal's spectrum has all `n` rows, of which those after `n / 2` are zero or are ignored.
template <class T>
struct Transform {
  Kind kind;
  Parts<T> in, out;
  int64_t outer, n, inner;

  bool isHalved() const { return kind != BothComplex && n % 2 == 0; }
  int64_t start(int64_t signal) const { return signal / inner * n * inner + signal % inner; }

  /// The element `k` of the complex signal whose forward transform gives the result.
  Complex<T> read(int64_t start, int64_t k) const {
    int64_t at = start + k * inner;
    if (kind != ToReal)
      return {in.re[at], kind == FromReal ? 0 : in.im[at]};
    return 2 * k > n ? Complex<T>{} : Complex<T>{in.re[at], k && 2 * k < n ? -in.im[at] : 0};
  }

  void write(int64_t start, int64_t k, Complex<T> z) const {
    if (kind == FromReal)
      z = {2 * k <= n ? z.re : 0, k && 2 * k < n ? z.im : 0};
    out.re[start + k * inner] = z.re;
    if (kind != ToReal)
      out.im[start + k * inner] = z.im;
  }

  void inBatches(const Stockham<T> &passes, Row<T> *rows) const {
    forEachBlock<T>(outer * inner, [&](int64_t first, int64_t count) {
      int64_t starts[lanes<T>];
      for (int64_t lane = 0; lane < lanes<T>; ++lane)
        starts[lane] = start(first + std::min(lane, count - 1));
      bool isDense = kind == BothComplex && starts[count - 1] - starts[0] == count - 1;
      for (int64_t k = 0; isDense && k < n; ++k)
        rows[k] = load(in + (starts[0] + k * inner), count);
      for (int64_t lane = 0; !isDense && lane < lanes<T>; ++lane)
        for (int64_t k = 0; k < n; ++k) {
          Complex<T> z = read(starts[lane], k);
          rows[k].re[lane] = z.re, rows[k].im[lane] = z.im;
        }
      Row<T> *found = passes.run(rows);
      for (int64_t k = 0; isDense && k < n; ++k)
        store(found[k], out + (starts[0] + k * inner), count);
      for (int64_t lane = 0; !isDense && lane < count; ++lane)
        for (int64_t k = 0; k < n; ++k)
          write(starts[lane], k, {found[k].re[lane], found[k].im[lane]});
    });
  }

  /// An element of a half-length spectrum and its mirror image, taken apart or put together.
  static Complex<T> untangled(Complex<T> z, Complex<T> mirror, Complex<T> factor) {
    mirror.im = -mirror.im;
    return (z + mirror).scaled(T(0.5)) + (z - mirror) * factor;
  }

  void fromEven(Plan<T> &plan, int64_t at, Parts<T> z, T *work) const {
    const int64_t half = n / 2;
    Parts<T> factors = plan.untangling.parts(), y = out + at;
    for (int64_t k = 0; k < half; ++k)
      z.set(k, {in.re[at + 2 * k * inner], in.re[at + (2 * k + 1) * inner]});
    plan.single.run(z, z, work);
    y.set(0, {z.re[0] + z.im[0], 0}), y.set(half * inner, {z.re[0] - z.im[0], 0});
    for (int64_t k = 1; k < half; ++k)
      y.set(k * inner, untangled(z[k], z[half - k], factors[k])), y.set((half + k) * inner, {});
  }

  void toEven(Plan<T> &plan, int64_t at, Parts<T> z, T *work) const {
    const int64_t half = n / 2;
    Parts<T> factors = plan.untangling.parts(), y = in + at;
    z.set(0, {y.re[0] + y.re[half * inner], y.re[0] - y.re[half * inner]});
    for (int64_t k = 1; k < half; ++k)
      z.set(k, untangled(y[k * inner], y[(half - k) * inner], {factors.re[k], -factors.im[k]}));
    plan.single.run(z.swapped(), z.swapped(), work);
    for (int64_t k = 0; k < half; ++k)
      out.re[at + 2 * k * inner] = z.re[k], out.re[at + (2 * k + 1) * inner] = z.im[k];
  }

  void oneByOne(Plan<T> &plan, T *work) const {
    Parts<T> z{work + plan.single.workspace(), work + plan.single.workspace() + n};
    for (int64_t signal = 0; signal < outer * inner; ++signal) {
      int64_t at = start(signal);
      if (isHalved()) {
        kind == FromReal ? fromEven(plan, at, z, work) : toEven(plan, at, z, work);
        continue;
      }
      bool isDirect = kind == BothComplex && inner == 1;
      for (int64_t k = 0; !isDirect && k < n; ++k)
        z.set(k, read(at, k));
      plan.single.run(isDirect ? in + at : z, isDirect ? out + at : z, work);
      for (int64_t k = 0; !isDirect && k < n; ++k)
        write(at, k, z[k]);
    }
  }

  FOR_EACH_CHIP void run(Plan<T> &plan, bool isBatched, T *work) const {
    isBatched ? inBatches(plan.batched, reinterpret_cast<Row<T> *>(work)) : oneByOne(plan, work);
  }
};

/// (parts...) -> (parts...), all of one shape. `data` has the number of inputs and of results.
template <class T>
const char *transform(Call *call, const Slot *data, Slot *frame) {
  const int64_t inputs = data[0].integer, results = data[1].integer;
  auto array = [&](int64_t k) { return static_cast<T *>(frame[4 * k].pointer); };
  Transform<T> job{inputs == 1    ? FromReal
                   : results == 1 ? ToReal
                                  : BothComplex,
                   {array(0), array(inputs - 1)},
                   {array(inputs), array(inputs + results - 1)},
                   frame[1].integer,
                   frame[2].integer,
                   frame[3].integer};
  if (!job.outer || !job.n || !job.inner)
    return nullptr;
  Plan<T> &plan = Plan<T>::of(job.n, job.isHalved());
  bool isBatched = plan.leastBatch <= std::min(job.outer * job.inner, lanes<T>);
  int64_t count = isBatched ? 4 * lanes<T> * job.n : plan.single.workspace() + 2 * job.n;
  void *work = call->allocate(count * sizeof(T));
  job.run(plan, isBatched, static_cast<T *>(work));
  call->release(work);
  return nullptr;
}

const Registration single("fft.float32", transform<float>), wide("fft.float64", transform<double>);

} // namespace
} // namespace loopgrad
