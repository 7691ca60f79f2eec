// Float vectors as wide as the instruction set that is being compiled for, and loops over them.
#pragma once

#include <algorithm>
#include <type_traits>

#include "arch/arch.h"

namespace normvit {

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index whole_vectors(Index count) { return ceil_div(count, kLanes) * kLanes; }

struct alignas(64) CacheLine { unsigned char bytes[64]; };

// Adding this rounds a float to a whole number, which it leaves in the low bits.
constexpr float kRounder = 1.5f * (1 << 23);

NORMVIT_INLINE Vec splat(float value) { return value - Vec{}; }

NORMVIT_INLINE Vec zero_unused(Vec v, Full) { return v; }
NORMVIT_INLINE Vec zero_unused(Vec v, Tail tail) { return (Vec)((Bits)v & used_lanes(tail)); }

NORMVIT_INLINE void accumulate(float* sum, Vec value) { store(sum, load(sum) + value); }

NORMVIT_INLINE float sum_lanes(Vec v) {
  return reduce_lanes(v, [](auto a, auto b) NORMVIT_INLINE_LAMBDA { return a + b; });
}

// Folds the lanes of each of Count vectors, which takes far fewer shuffles than folding one vector at a time.
// With kLanes vectors, lane i of the result is that of rows[i]. Every row is folded in the same order.
template <int Count = kLanes, class Combine>
NORMVIT_INLINE Vec reduce_each(const Vec* rows, Combine combine) {
  if constexpr (Count == 1) {
    return rows[0];
  } else {
    Vec a = reduce_each<Count / 2>(rows, combine), b = reduce_each<Count / 2>(rows + Count / 2, combine);
    split_pairs(a, b, __builtin_ctz(Count / 2));
    return combine(a, b);
  }
}

NORMVIT_FALLBACK bool all_finite(Vec v) { return sum_lanes(v - v) == 0; }

NORMVIT_INLINE Vec square_root(Vec v) {
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
}

// Calls body(offset, lanes) over `count` values, a vector at a time.
template <class Body>
NORMVIT_INLINE void for_vectors(Index count, Body body) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, Full{});
  if (at < count) body(at, Tail{count - at});
}

template <int N>
using Constant = std::integral_constant<int, N>;

// A count of values that fills whole vectors.
struct WholeVectors {
  Index count;
  operator Index() const { return count; }
};

template <class Body>
NORMVIT_INLINE void for_vectors(WholeVectors count, Body body) {
  Index at = 0;
  do body(at, Full{});
  while ((at += kLanes) < count);
}

// Calls body with a positive `count` in the type that makes for_vectors fastest. A narrow token has so few vectors
// that a loop's own instructions, and the registers that its tail takes, cost more than the work.
template <class Body>
NORMVIT_INLINE void with_width(Index count, Body body) {
  if (count == 2 * kLanes) return body(Constant<2 * kLanes>{});
  if (count == 4 * kLanes) return body(Constant<4 * kLanes>{});
  count % kLanes ? body(count) : body(WholeVectors{count});
}

// Calls body with `size`, between 1 and Max, as a compile-time constant.
template <int Max, class Body>
NORMVIT_INLINE void with_constant(Index size, Body body) {
  if (size == Max) return body(Constant<Max>{});
  if constexpr (Max > 1) with_constant<Max - 1>(size, body);
}

// Calls body(first row, R) on groups of R rows, four where possible. A group shares each load of a per-channel value,
// stays in the first-level cache between passes, and overlaps its rows' slow horizontal sums.
template <class Body>
NORMVIT_INLINE void for_row_groups(Index row, Index end, Body body) {
  for (; row + 4 <= end; row += 4) body(row, Constant<4>{});
  for (; row < end; ++row) body(row, Constant<1>{});
}

#define NORMVIT_EACH_ROW NORMVIT_UNROLL for (int r = 0; r < R; ++r)

}  // namespace normvit
