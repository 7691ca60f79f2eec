// Activation functions on vectors.
#pragma once

#include <stdexcept>
#include <string>

#include "simd.h"

namespace normvit {

enum class Activation { kNone, kSquaredRelu, kGelu };

inline Activation activation_named(const std::string& name) {
  if (name == "none") return Activation::kNone;
  if (name == "squared_relu") return Activation::kSquaredRelu;
  if (name == "gelu") return Activation::kGelu;
  throw std::invalid_argument("unknown activation: " + name);
}

// Written so that NaN passes through.
NORMVIT_INLINE Vec relu(Vec x) { return maximum(Vec{}, x); }

NORMVIT_INLINE Vec squared_relu(Vec x) { return relu(x) * relu(x); }

// Abramowitz and Stegun's formula 7.1.28: erfc(z) is a sextic in z to the power -16, within 3e-7. These are its
// coefficients for z = |x| / sqrt(2), times the 16th root of two, which halves the result.
constexpr float kHalfErfcSextic[] = {5.62129966e-06f, 5.1055209e-05f, 3.9686137e-05f, 0.00342273924f,
                                     0.0220769985f, 0.052075163f, 1.04427378f};

// Each stage runs on all R vectors before the next, as one vector's long chain of operations would leave the core idle.
template <int R>
NORMVIT_INLINE void gelu(Vec (&x)[R]) {
  Vec sizes[R], p[R];
  NORMVIT_EACH_ROW sizes[r] = (Vec)((Bits)x[r] & 0x7fffffffu), p[r] = splat(kHalfErfcSextic[0]);
  NORMVIT_UNROLL
  for (int i = 1; i < 11; ++i) {
    NORMVIT_EACH_ROW p[r] = i < 7 ? p[r] * sizes[r] + kHalfErfcSextic[i % 7] : p[r] * p[r];
  }
  NORMVIT_EACH_ROW x[r] = relu(x[r]) - sizes[r] / p[r];
}

NORMVIT_INLINE Vec gelu(Vec x) {
  Vec alone[] = {x};
  return gelu(alone), alone[0];
}

// GELU within 2e-4, for layers that round their inputs by far more. It needs no division and few registers.
// Up to 4.5, the normal distribution's tail is fitted by a cubic to the power 8.
NORMVIT_INLINE Vec rough_gelu(Vec x) {
  const Vec size = minimum(splat(4.5f), (Vec)((Bits)x & 0x7fffffffu));
  Vec tail = ((0.00539309042f * size - 0.0407346295f) * size - 0.0864583381f) * size + 0.916153799f;
  tail *= tail, tail *= tail, tail *= tail;
  return relu(x) - size * tail;
}

// Replaces `count` vectors, `stride` floats apart, with finish(gelu(vector)).
template <class Lanes, class Finish>
NORMVIT_INLINE void gelu_of_column(float* values, Index count, Index stride, Lanes lanes, Finish finish) {
  for_row_groups(0, count, [&]<int R>(Index row, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec x[R];
    NORMVIT_EACH_ROW x[r] = load(values + (row + r) * stride, lanes);
    gelu(x);
    NORMVIT_EACH_ROW store(values + (row + r) * stride, finish(x[r]), lanes);
  });
}

NORMVIT_INLINE Vec activate(Vec x, Activation activation) {
  if (activation == Activation::kNone) return x;
  return activation == Activation::kGelu ? gelu(x) : squared_relu(x);
}

}  // namespace normvit
