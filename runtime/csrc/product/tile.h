// The inner loop of every matrix product: a tile of sums that stays in registers.
// It multiplies 32-bit words. The arithmetic, Math, says what a word holds, and how a product of two is added to a sum:
//   Float32        one float
//   BFloat16Pairs  two bfloat16, summed in float
//   Int8Dot        four bytes, summed in int32 by one instruction
//   Int8Pairs      the same without that instruction: two products are first added in 16 bits
//   Int8Runs       the same where the weights are small enough to add a run of several terms in 16 bits
#pragma once

#include "simd.h"

namespace normvit {

// The largest tile, which has as many sums as the registers hold.
constexpr int kTileRows = 6;
constexpr Index kTileColumns = kTileVectors * kLanes;

// A row length of an odd number of cache lines, so that a column does not crowd into a few of the cache's sets.
constexpr Index odd_cache_lines(Index floats) { return (ceil_div(floats, 16) | 1) * 16; }

struct Float32 {
  using Vector = Vec;
  static constexpr int kRows = kTileRows;
  static NORMVIT_INLINE void add(Vec& sum, Vec a, Vec b) { multiply_add(sum, a, b); }

  // The rest is for training, which packs its factors on every call. A word holds kValues of type Value.
  using Value = float;
  static constexpr Index kValues = 1;
  // A vector of words from up to `count` values of a row, for a sum that runs along the row.
  template <class T>
  static NORMVIT_INLINE Vec pack_row(const T* row, Index count) { return load_some(row, count); }
  // The same for a sum that runs down the columns. The second argument is the next row, or null.
  template <class T>
  static NORMVIT_INLINE Vec pack_columns(const T* row, const T*, Index count) { return load_some(row, count); }
  static NORMVIT_INLINE void write(float* to, Vec sums) { store(to, sums); }
};

template <class Math, int Rows, int Vectors>
struct Tile {
  using Vector = typename Math::Vector;
  Vector sums[Rows][Vectors] = {};

  // One term of the product: sums[r][v] += (the word at address left(r)) * (the vector right(v)).
  template <class Left, class Right>
  NORMVIT_INLINE void add(Left left, Right right) {
    Vector rights[Vectors];
    NORMVIT_UNROLL
    for (int v = 0; v < Vectors; ++v) rights[v] = right(v);
    NORMVIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vector repeated = read<std::decay_t<decltype(rights[0][0])>>(left(r)) - Vector{};
      NORMVIT_UNROLL
      for (int v = 0; v < Vectors; ++v) Math::add(sums[r][v], repeated, rights[v]);
    }
  }
  // Terms terms at once, from left(r, term) and right(v, term), each run times its factor. Only for Int8Runs.
  template <int Terms, class Left, class Right>
  NORMVIT_INLINE void add_run(Left left, const std::int8_t* factors, Right right) {
    Vector multipliers[Vectors];
    NORMVIT_UNROLL
    for (int v = 0; v < Vectors; ++v) multipliers[v] = Math::load_factors(factors + v * 2 * kLanes);
    NORMVIT_UNROLL
    for (int r = 0; r < Rows; ++r) {
      Vector runs[Vectors];
      NORMVIT_UNROLL
      for (int term = 0; term < Terms; ++term) {
        const Vector repeated = read<std::int32_t>(left(r, term)) - Vector{};
        NORMVIT_UNROLL
        for (int v = 0; v < Vectors; ++v)
          if (term == 0)
            runs[v] = Math::begin_run(repeated, right(v, term));
          else
            runs[v] = Math::extend_run(runs[v], repeated, right(v, term));
      }
      NORMVIT_UNROLL
      for (int v = 0; v < Vectors; ++v) Math::end_run(sums[r][v], runs[v], multipliers[v]);
    }
  }
  // The same as add where the right vectors are one row of memory.
  template <class Left>
  NORMVIT_INLINE void add_row(Left left, const float* right) {
    add(left, [=](int v) NORMVIT_INLINE_LAMBDA { return load(right + v * kLanes); });
  }

  // Calls body(row, first column, sum) on every vector of sums.
  template <class Body>
  NORMVIT_INLINE void for_each(Body body) {
    NORMVIT_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) body(i / Vectors, i % Vectors * kLanes, sums[i / Vectors][i % Vectors]);
  }
};

}  // namespace normvit
