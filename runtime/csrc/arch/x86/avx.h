// What AVX2 and AVX-512 share. Both write VNNI and BF16 in assembly, so that the compiler is never allowed to use
// those instructions elsewhere, and one build serves CPUs with and without them.
#pragma once

#include <immintrin.h>

#include "arch/generic.h"

namespace normvit {

constexpr bool kSignedCodes = false;

using EightFloats = float __attribute__((vector_size(32)));

template <class Combine>
NORMVIT_INLINE float reduce_lanes(EightFloats eight, Combine combine) {
  const __m128 four = combine(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  const __m128 two = combine(four, _mm_movehl_ps(four, four));
  return combine(two[0], two[1]);
}

}  // namespace normvit
