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

// Abramowitz and Stegun's formula 7.1.28: erfc(z) is a sextic in z to the power -16, within 3e-7.
NORMVIT_INLINE Vec gelu(Vec x) {
  const Vec size = (Vec)((Bits)x & 0x7fffffffu);
  const Vec z = size * 0.70710678f;
  Vec p = z * 0.0000430638f + 0.0002765672f;
  p = (((p * z + 0.0001520143f) * z + 0.0092705272f) * z + 0.0422820123f) * z + 0.0705230784f;
  p = p * z + 1.0f;
  NORMVIT_UNROLL
  for (int i = 0; i < 4; ++i) p *= p;
  return relu(x) - 0.5f * size / p;
}

NORMVIT_INLINE Vec activate(Vec x, Activation activation) {
  if (activation == Activation::kNone) return x;
  return activation == Activation::kGelu ? gelu(x) : squared_relu(x);
}

}  // namespace normvit
