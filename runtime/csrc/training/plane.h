// Filtering one vector of channels over a band of rows that has been copied into cache.
#pragma once

#include "simd.h"

namespace normvit {

// Seven outputs and seven taps fill AVX2's sixteen registers, and seven divides the map sizes at 224 px.
constexpr int kFilterTile = 7;

struct Rows {
  Index begin, end;
};

// Rows of vectors with `margin` zeros on either side of each. Rows outside `rows` count as zero.
struct Plane {
  Vec* space;
  Rows rows;
  Index width, margin;

  Plane(Vec* space_, Rows rows_, Index width_, Index filter_cols)
      : space(space_), rows(rows_), width(width_), margin(std::min<Index>(filter_cols / 2, kFilterTile - 1)) {
    for (Index y = rows.begin; y <= rows.end; ++y)
      for (Index i = 1; i <= margin; ++i) row(y)[-i] = Vec{};
  }
  static Index space_for(Index height, Index width) { return height * (width + kFilterTile) + kFilterTile; }
  Vec* row(Index y) const { return space + margin + (y - rows.begin) * (width + margin); }
};

// Stored row by row, one vector a tap.
struct Filter {
  Vec* taps;
  Index rows, cols;
  Index size() const { return rows * cols; }
};

// Calls body(y, x, T) on tiles of T outputs that cover the rows.
template <class Body>
NORMVIT_INLINE void for_tiles(Rows rows, Index width, Body body) {
  const Index tile = ceil_div(width, ceil_div(width, kFilterTile));
  for (Index y = rows.begin; y < rows.end; ++y)
    for (Index x = 0; x < width; x += tile)
      with_constant<kFilterTile>(std::min(tile, width - x), [&](auto T) NORMVIT_INLINE_LAMBDA { body(y, x, T); });
}

// Calls body(inputs, taps, K) on runs of K taps, leaving out those that miss the map for the whole tile.
template <class Body>
NORMVIT_INLINE void for_taps(const Plane& in, const Filter& filter, Index y, Index x, Index tile, Body body) {
  const Index top = y - filter.rows / 2, left = x - filter.cols / 2;
  const Index first = std::max<Index>(0, -left - tile + 1), last = std::min(filter.cols, in.width - left);
  const Index bottom = std::min(top + filter.rows, in.rows.end);
  for (Index source = std::max(top, in.rows.begin); source < bottom; ++source) {
    const Vec* inputs = in.row(source) + (left + first);
    Vec* taps = filter.taps + (source - top) * filter.cols + first;
    Index count = last - first;
    for (; count >= 7; count -= 7, inputs += 7, taps += 7) body(inputs, taps, Constant<7>{});
    for (; count >= 3; count -= 3, inputs += 3, taps += 3) body(inputs, taps, Constant<3>{});
    for (; count >= 1; count -= 1, inputs += 1, taps += 1) body(inputs, taps, Constant<1>{});
  }
}

// Calls body(y, first tap, inputs, R) on each row, where R rows of a 3 x 3 filter meet the map. inputs[r] starts in the
// margin. So small a filter stays in registers along a whole row.
template <class Body>
NORMVIT_INLINE void for_small_filter_rows(const Plane& in, Rows rows, Body body) {
  for (Index y = rows.begin; y < rows.end; ++y) {
    const Index top = std::max(y - 1, in.rows.begin);
    with_constant<3>(std::min(y + 2, in.rows.end) - top, [&]<int R>(Constant<R>) NORMVIT_INLINE_LAMBDA {
      const Vec* inputs[R];
      NORMVIT_EACH_ROW inputs[r] = in.row(top + r) - 1;
      body(y, (top - y + 1) * 3, inputs, Constant<R>{});
    });
  }
}

inline void convolve_small(const Plane in, const Filter filter, const Plane out) {
  for_small_filter_rows(in, out.rows, [&]<int R>(Index y, Index tap, auto inputs, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec taps[3 * R], *to = out.row(y);
    NORMVIT_UNROLL
    for (int i = 0; i < 3 * R; ++i) taps[i] = filter.taps[tap + i];
    for (Index x = 0; x < out.width; ++x) {
      Vec sum{};
      NORMVIT_UNROLL
      for (int i = 0; i < 3 * R; ++i) sum += taps[i] * inputs[i / 3][x + i % 3];
      to[x] = sum;
    }
  });
}

inline void add_small_filter_gradient(const Plane in, const Plane grad, Rows rows, const Filter gradient) {
  for_small_filter_rows(in, rows, [&]<int R>(Index y, Index tap, auto inputs, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec sums[3 * R] = {};
    const Vec* upstream = grad.row(y);
    for (Index x = 0; x < grad.width; ++x) {
      NORMVIT_UNROLL
      for (int i = 0; i < 3 * R; ++i) sums[i] += upstream[x] * inputs[i / 3][x + i % 3];
    }
    NORMVIT_UNROLL
    for (int i = 0; i < 3 * R; ++i) gradient.taps[tap + i] += sums[i];
  });
}

// out = the cross-correlation of `in` with the filter, over out's rows.
inline void convolve(const Plane in, const Filter filter, const Plane out) {
  if (filter.rows == 3 && filter.cols == 3) return convolve_small(in, filter, out);
  for_tiles(out.rows, out.width, [&](Index y, Index x, auto tile) NORMVIT_INLINE_LAMBDA {
    constexpr int T = decltype(tile)::value;
    Vec sums[T] = {};
    for_taps(in, filter, y, x, T, [&](const Vec* inputs, const Vec* taps, auto run) NORMVIT_INLINE_LAMBDA {
      constexpr int K = decltype(run)::value;
      NORMVIT_UNROLL
      for (int k = 0; k < K; ++k) {
        NORMVIT_UNROLL
        for (int t = 0; t < T; ++t) sums[t] += taps[k] * inputs[t + k];
      }
    });
    Vec* to = out.row(y) + x;
    NORMVIT_UNROLL
    for (int t = 0; t < T; ++t) to[t] = sums[t];
  });
}

// Adds to `gradient` the filter's gradient from the outputs in `rows`.
inline void add_filter_gradient(const Plane in, const Plane grad, Rows rows, const Filter gradient) {
  if (gradient.rows == 3 && gradient.cols == 3) return add_small_filter_gradient(in, grad, rows, gradient);
  for_tiles(rows, grad.width, [&](Index y, Index x, auto tile) NORMVIT_INLINE_LAMBDA {
    constexpr int T = decltype(tile)::value;
    Vec upstream[T];
    NORMVIT_UNROLL
    for (int t = 0; t < T; ++t) upstream[t] = grad.row(y)[x + t];
    for_taps(in, gradient, y, x, T, [&](const Vec* inputs, Vec* taps, auto run) NORMVIT_INLINE_LAMBDA {
      constexpr int K = decltype(run)::value;
      Vec sums[K] = {};
      NORMVIT_UNROLL
      for (int t = 0; t < T; ++t) {
        NORMVIT_UNROLL
        for (int k = 0; k < K; ++k) sums[k] += upstream[t] * inputs[t + k];
      }
      NORMVIT_UNROLL
      for (int k = 0; k < K; ++k) taps[k] += sums[k];
    });
  });
}

}  // namespace normvit
