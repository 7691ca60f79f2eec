// The vector types, and the operations on them in a form that every CPU runs.
#pragma once

#include <cstdint>
#include <cstring>

#define NORMVIT_INLINE inline __attribute__((always_inline))
#define NORMVIT_INLINE_LAMBDA __attribute__((always_inline))
#define NORMVIT_UNROLL _Pragma("GCC unroll 32")
// Makes a function a template, so that an instruction set's own overload of it is preferred.
#define NORMVIT_FALLBACK template <class = void> NORMVIT_INLINE

namespace normvit {

using Index = std::int64_t;
constexpr Index kLanes = NORMVIT_LANES;

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

struct BFloat16 { std::uint16_t bits; };
struct Float32;
// How many lanes of a vector hold data. Loads fill the others with zero.
struct Full {};
struct Tail { Index count; };

// Reads a T at any alignment.
template <class T>
NORMVIT_INLINE T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

NORMVIT_INLINE Vec load(const float* from, Full = {}) { return read<Vec>(from); }
NORMVIT_INLINE void store(float* to, Vec v, Full = {}) { std::memcpy(to, &v, sizeof v); }

NORMVIT_FALLBACK Vec load(const BFloat16* from, Full = {}) {
  return (Vec)(__builtin_convertvector(read<Halves>(from), Bits) << 16);
}

// Rounds to nearest even and keeps NaN, as PyTorch does.
NORMVIT_FALLBACK void store(BFloat16* to, Vec v, Full = {}) {
  const Bits bits = (Bits)v, rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  const Halves halves = __builtin_convertvector(v == v ? rounded : Bits{} + 0x7fc0u, Halves);
  std::memcpy(to, &halves, sizeof halves);
}

// Tails make no function call, which would push every vector of the loop around them out of its register.
template <class T>
NORMVIT_INLINE Vec load(const T* from, Tail tail) {
  T padded[kLanes] = {};
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < tail.count) padded[i] = from[i];
  return load(padded);
}

template <class T>
NORMVIT_INLINE void store(T* to, Vec v, Tail tail) {
  T padded[kLanes];
  store(padded, v);
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < tail.count) to[i] = padded[i];
}

// Loads the first `count` values, which may be more than a vector or none, and fills the rest with zero.
template <class T>
NORMVIT_INLINE Vec load_some(const T* from, Index count) {
  return count >= kLanes ? load(from) : count > 0 ? load(from, Tail{count}) : Vec{};
}

// A mask of the lanes that hold data.
NORMVIT_INLINE Bits used_lanes(Tail tail) {
  Bits lane{};
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return (Bits)(lane < (std::uint32_t)tail.count);
}

NORMVIT_FALLBACK void store_low_bytes(std::uint8_t* to, Vec v) {
  for (int i = 0; i < kLanes; ++i) to[i] = ((Bits)v)[i];
}

NORMVIT_FALLBACK void multiply_add(Vec& sum, Vec a, Vec b) { sum += a * b; }

// Each gives b where either is NaN, as the x86 instructions do.
NORMVIT_FALLBACK Vec minimum(Vec a, Vec b) { return a < b ? a : b; }
NORMVIT_FALLBACK Vec maximum(Vec a, Vec b) { return a > b ? a : b; }

// Folds four lanes into one float with combine(a, b), which takes floats or vectors of any width.
template <class Vector, class Combine>
NORMVIT_INLINE float reduce_lanes(Vector v, Combine combine) {
  return combine(combine(v[0], v[2]), combine(v[1], v[3]));
}

// One round of reduce_each: a gets one lane of each pair of lanes that the round combines, and b gets the other.
NORMVIT_FALLBACK void split_pairs(Vec& a, Vec& b, int) {
  const Vec evens = {a[0], a[2], b[0], b[2]};
  b = Vec{a[1], a[3], b[1], b[3]}, a = evens;
}

NORMVIT_FALLBACK void transpose(Vec (&square)[kLanes]) {
  float values[kLanes][kLanes];
  for (int i = 0; i < kLanes; ++i)
    for (int j = 0; j < kLanes; ++j) values[j][i] = square[i][j];
  std::memcpy(square, values, sizeof values);
}

// Whether this build and this CPU can run Int8Dot and BFloat16Pairs.
NORMVIT_FALLBACK bool has_int8_dot() { return false; }
NORMVIT_FALLBACK bool has_bfloat16() { return false; }

}  // namespace normvit
