// GELU with its derivative.
#pragma once

#include "activation.h"

namespace normvit {

// Replaces x with gelu(x), by Abramowitz and Stegun's formula 7.1.28, and writes that formula's derivative.
// Each stage runs on all R vectors before the next, as one vector's long chain of operations would leave the core idle.
template <int R>
NORMVIT_INLINE void gelu_with_slope(Vec (&x)[R], Vec (&slope)[R]) {
  constexpr float a[] = {1, 0.0498673470f, 0.0211410061f, 0.0032776263f, 0.0000380036f, 0.0000488906f, 0.0000053830f};
  Vec size[R], p[R], dp[R], tail[R];
  // The tail is zero by 8, and further out its powers would be denormal.
  NORMVIT_EACH_ROW size[r] = minimum(splat(8), (Vec)((Bits)x[r] & 0x7fffffffu));
  NORMVIT_EACH_ROW p[r] = splat(a[6]), dp[r] = splat(96 * a[6]);
  NORMVIT_UNROLL
  for (int i = 5; i >= 0; --i) {
    NORMVIT_EACH_ROW p[r] = p[r] * size[r] + a[i];
  }
  NORMVIT_EACH_ROW tail[r] = p[r] = 1.0f / p[r];
  NORMVIT_UNROLL
  for (int i = 5; i >= 1; --i) {
    NORMVIT_EACH_ROW dp[r] = dp[r] * size[r] + 16 * i * a[i];
  }
  NORMVIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    NORMVIT_EACH_ROW tail[r] *= tail[r];
  }
  NORMVIT_EACH_ROW {
    const Vec half = 0.5f * tail[r], area = size[r] * half, left_slope = half - area * (dp[r] * p[r]);
    slope[r] = x[r] < 0 ? left_slope : 1.0f - left_slope;
    x[r] = relu(x[r]) - area;
  }
}

}  // namespace normvit
