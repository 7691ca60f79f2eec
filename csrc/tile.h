// The inner step of a matrix product: a tile of outputs that lives in registers.
#pragma once

#include "simd.h"

namespace normvit {

constexpr int kTileRows = 6, kVectors = kLanes == 16 ? 4 : 2;
constexpr Index kColumns = kVectors * kLanes;

// sums[p][v] += left(p) * right(v)
template <int P, int V, class Left, class Right>
NORMVIT_INLINE void multiply_add(Vec (&sums)[P][V], Left left, Right right) {
  Vec rights[V];
  NORMVIT_UNROLL
  for (int v = 0; v < V; ++v) rights[v] = right(v);
  NORMVIT_UNROLL
  for (int p = 0; p < P; ++p) {
    const Vec factor = splat(left(p));
    NORMVIT_UNROLL
    for (int v = 0; v < V; ++v) sums[p][v] += factor * rights[v];
  }
}

}  // namespace normvit
