#include "Simulator/Numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace loopgrad::simulator {
namespace {

template <typename To, typename From>
To bitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

/// To the nearest number with this many digits and these exponents. Ties go to even.
double roundTo(double x, int digits, int leastExponent, double largest) {
  if (!std::isfinite(x) || x == 0)
    return x;
  int last = std::max(std::ilogb(x), leastExponent) - (digits - 1);
  double rounded = std::ldexp(std::nearbyint(std::ldexp(x, -last)), last);
  return std::abs(rounded) > largest ? std::copysign(INFINITY, x) : rounded;
}

Number real(double x, Type type) {
  Number number;
  number.real = type == Type::f64   ? x
                : type == Type::f32 ? float(x)
                : type == Type::f16 ? roundTo(x, 11, -14, 65504)
                                    : roundTo(x, 8, -126, 0x1.FEp127);
  return number;
}

/// How many of a register's bits a type does not fill.
int spareBits(Type type) { return 64 - 8 * itemsize(type); }

Number integer(uint64_t x, Type type) {
  int spare = spareBits(type);
  return {type == Type::i1 ? int64_t(x & 1) : int64_t(x << spare) >> spare};
}

// Scaling by a power of two moves a half's exponent to a float's, subnormals included.
double fromHalf(uint16_t bits) {
  uint32_t shifted = uint32_t(bits & 0x7FFF) << 13;
  float size = (bits & 0x7C00) == 0x7C00 ? bitCast<float>(shifted | 0x7F800000)
                                         : bitCast<float>(shifted) * 0x1p112f;
  return bits >> 15 ? -size : size;
}

uint16_t toHalf(double exact) {
  uint16_t size = std::isnan(exact)   ? 0x7E00
                  : std::isinf(exact) ? 0x7C00
                                      : bitCast<uint32_t>(float(std::abs(exact) * 0x1p-112)) >> 13;
  return size | std::signbit(exact) << 15;
}

/// By the numbers of arith.cmpf's predicates.
bool compareFloats(int64_t predicate, double x, double y) {
  if (std::isnan(x) || std::isnan(y))
    return predicate >= 8;
  const bool outcomes[] = {false, x == y, x > y, x >= y, x < y, x <= y, x != y, true};
  return predicate == 14 ? false : predicate == 15 || outcomes[predicate - 7 * (predicate > 7)];
}

bool compareIntegers(int64_t predicate, int64_t x, int64_t y) {
  uint64_t u = x, v = y;
  const bool outcomes[] = {x == y, x != y, x<y, x <= y, x> y, x >= y, u<v, u <= v, u> v, u >= v};
  return outcomes[predicate];
}

uint64_t power(uint64_t base, uint64_t exponent) {
  uint64_t total = 1;
  for (; exponent; exponent >>= 1, base *= base)
    total *= exponent & 1 ? base : 1;
  return total;
}

int64_t floorDivide(int64_t x, int64_t y) { return x / y - (x % y && (x < 0) != (y < 0)); }

double maximum(double x, double y) {
  return x != x || y != y ? x + y : x == y ? (std::signbit(x) ? y : x) : std::max(x, y);
}

} // namespace

// Floats are a, b and c. Integers are i and j, or u and v without their signs.
// clang-format off
#define LOOPGRAD_FLOAT_FUNCTIONS(F)                                                                \
  F(arith, addf, a + b) F(arith, subf, a - b) F(arith, mulf, a * b) F(arith, divf, a / b)          \
  F(arith, remf, std::fmod(a, b)) F(arith, negf, -a) F(arith, extf, a) F(arith, truncf, a)         \
  F(arith, maximumf, maximum(a, b)) F(arith, minimumf, -maximum(-a, -b))                           \
  F(arith, maxnumf, std::fmax(a, b)) F(arith, minnumf, std::fmin(a, b))                            \
  F(arith, sitofp, result == Type::f32 ? double(float(i)) : double(i))                             \
  F(arith, uitofp, result == Type::f32 ? double(float(u)) : double(u))                             \
  F(math, absf, std::abs(a)) F(math, copysign, std::copysign(a, b))                                \
  F(math, floor, std::floor(a)) F(math, ceil, std::ceil(a)) F(math, trunc, std::trunc(a))          \
  F(math, round, std::round(a)) F(math, roundeven, std::nearbyint(a))                              \
  F(math, fma, result == Type::f32 ? std::fmaf(a, b, c) : std::fma(a, b, c))                       \
  F(math, sqrt, std::sqrt(a)) F(math, rsqrt, 1 / std::sqrt(a)) F(math, cbrt, std::cbrt(a))         \
  F(math, exp, std::exp(a)) F(math, exp2, std::exp2(a)) F(math, expm1, std::expm1(a))              \
  F(math, log, std::log(a)) F(math, log2, std::log2(a)) F(math, log10, std::log10(a))              \
  F(math, log1p, std::log1p(a)) F(math, powf, std::pow(a, b))                                      \
  F(math, erf, std::erf(a)) F(math, erfc, std::erfc(a))                                            \
  F(math, sin, std::sin(a)) F(math, cos, std::cos(a)) F(math, tan, std::tan(a))                    \
  F(math, sinh, std::sinh(a)) F(math, cosh, std::cosh(a)) F(math, tanh, std::tanh(a))              \
  F(math, asin, std::asin(a)) F(math, acos, std::acos(a)) F(math, atan, std::atan(a))              \
  F(math, asinh, std::asinh(a)) F(math, acosh, std::acosh(a)) F(math, atanh, std::atanh(a))        \
  F(math, atan2, std::atan2(a, b))

// A division that would trap gives 0. The program's own check has reported it by then.
#define LOOPGRAD_INTEGER_FUNCTIONS(F)                                                              \
  F(arith, addi, u + v) F(arith, subi, u - v) F(arith, muli, u * v)                                \
  F(arith, andi, u & v) F(arith, ori, u | v) F(arith, xori, u ^ v)                                 \
  F(arith, divsi, traps ? 0 : i / j) F(arith, remsi, traps ? 0 : i % j)                            \
  F(arith, divui, v ? u / v : 0) F(arith, remui, v ? u % v : 0)                                    \
  F(arith, floordivsi, traps ? 0 : floorDivide(i, j))                                              \
  F(arith, ceildivsi, traps ? 0 : floorDivide(i, j) + (i % j != 0))                                \
  F(arith, ceildivui, v ? u / v + (u % v != 0) : 0)                                                \
  F(arith, shli, u << (v & 63)) F(arith, shrsi, i >> (v & 63)) F(arith, shrui, u >> (v & 63))      \
  F(arith, maxsi, std::max(i, j)) F(arith, minsi, std::min(i, j))                                  \
  F(arith, maxui, std::max(u, v)) F(arith, minui, std::min(u, v))                                  \
  F(arith, extsi, i) F(arith, extui, u) F(arith, trunci, u)                                        \
  F(arith, index_cast, i) F(arith, index_castui, u)                                                \
  F(arith, fptosi, std::abs(a) < 0x1p63 ? int64_t(a) : INT64_MIN)                                  \
  F(arith, fptoui, a > -1 && a < 0x1p64 ? uint64_t(a) : 0)                                         \
  F(arith, cmpi, compareIntegers(predicate, i, j)) F(arith, cmpf, compareFloats(predicate, a, b))  \
  F(math, absi, i < 0 ? -u : u) F(math, ipowi, power(u, v))
// clang-format on

#define LOOPGRAD_NUMBER(dialect, name, formula) name##_,
#define LOOPGRAD_NAME(dialect, name, formula) #dialect "." #name,
enum {
  copy_,
  select_,
  bitcast_,
  LOOPGRAD_FLOAT_FUNCTIONS(LOOPGRAD_NUMBER) LOOPGRAD_INTEGER_FUNCTIONS(LOOPGRAD_NUMBER)
};

const std::vector<std::string> &functionNames() {
  static const std::vector<std::string> names = {"copy", "arith.select", "arith.bitcast",
                                                 LOOPGRAD_FLOAT_FUNCTIONS(LOOPGRAD_NAME)
                                                     LOOPGRAD_INTEGER_FUNCTIONS(LOOPGRAD_NAME)};
  return names;
}

Number Function::operator()(Number x, Number y, Number z) const {
  double a = x.real, b = y.real, c = z.real;
  int64_t sign = operand == Type::i1 ? -1 : 1, i = sign * x.integer, j = sign * y.integer;
  uint64_t mask = UINT64_MAX >> spareBits(operand);
  uint64_t u = x.integer & mask, v = y.integer & mask;
  bool traps = !j || (j == -1 && i == INT64_MIN);
  switch (number) {
#define LOOPGRAD_FLOAT_CASE(dialect, name, formula)                                                \
  case name##_:                                                                                    \
    return real(formula, result);
#define LOOPGRAD_INTEGER_CASE(dialect, name, formula)                                              \
  case name##_:                                                                                    \
    return integer(formula, result);
    LOOPGRAD_FLOAT_FUNCTIONS(LOOPGRAD_FLOAT_CASE)
    LOOPGRAD_INTEGER_FUNCTIONS(LOOPGRAD_INTEGER_CASE)
  case select_:
    return x.integer ? y : z;
  case bitcast_: {
    int64_t bits = 0;
    store(&bits, operand, x);
    return load(&bits, result);
  }
  default:
    return x;
  }
}

int64_t itemsize(Type type) {
  static constexpr int64_t sizes[] = {1, 4, 8, 2, 2, 4, 8, 1, 2};
  return sizes[int(type)];
}

Number load(const void *from, Type type) {
  auto read = [&](auto value) { return std::memcpy(&value, from, sizeof(value)), value; };
  Number number;
  switch (type) {
  case Type::i1:
    return {read(uint8_t()) != 0};
  case Type::i8:
    return {read(int8_t())};
  case Type::i16:
    return {read(int16_t())};
  case Type::i32:
    return {read(int32_t())};
  case Type::f16:
    return number.real = fromHalf(read(uint16_t())), number;
  case Type::bf16:
    return number.real = bitCast<float>(uint32_t(read(uint16_t())) << 16), number;
  case Type::f32:
    return number.real = read(float()), number;
  default:
    return {read(int64_t())};
  }
}

void store(void *to, Type type, Number number) {
  auto write = [&](auto value) { std::memcpy(to, &value, sizeof(value)); };
  switch (type) {
  case Type::i1:
  case Type::i8:
    return write(uint8_t(number.integer));
  case Type::i16:
    return write(int16_t(number.integer));
  case Type::i32:
    return write(int32_t(number.integer));
  case Type::f16:
    return write(toHalf(real(number.real, type).real));
  case Type::bf16:
    return write(uint16_t(bitCast<uint32_t>(float(real(number.real, type).real)) >> 16));
  case Type::f32:
    return write(float(number.real));
  default:
    return write(number.integer);
  }
}

} // namespace loopgrad::simulator
