// The arithmetic that the scalar and the vector unit share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace loopgrad::simulator {

enum class Type : int64_t { i1, i32, i64, f16, bf16, f32, f64, i8, i16, count };

/// A register holds an integer sign-extended, a boolean as 0 or 1, and any float as a double.
union Number {
  int64_t integer;
  double real;
};

inline bool isFloat(Type type) { return type >= Type::f16 && type <= Type::f64; }
int64_t itemsize(Type type);

Number load(const void *from, Type type);
void store(void *to, Type type, Number value);

/// The names of the functions, in the order of their numbers.
const std::vector<std::string> &functionNames();

/// A function with its types settled. `operand` is the type of its first operand.
struct Function {
  int64_t number, predicate;
  Type result, operand;

  Number operator()(Number x, Number y, Number z) const;
};

} // namespace loopgrad::simulator
