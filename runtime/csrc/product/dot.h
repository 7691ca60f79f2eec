// One step of a product on each kind of arithmetic: four bytes of a token against one vector of weights.
#pragma once

#include "../simd.h"

namespace normvit::product {

using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));

// A tile is up to kRows tokens by kTileVectors vectors of outputs: as many sums as the registers hold.
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr Index kTileColumns = kTileVectors * kLanes;

struct FloatDot {
  using Scalar = float;
  using Vector = Vec;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Vec& sum, Vec token, Vec weights) { sum += token * weights; }
};

#if defined(__AVX2__)
// vpmaddubsw saturates at 16 bits. Linear::largest_code keeps its operands small enough that it never does.
struct Int8Dot {
  using Scalar = std::int32_t;
  using Vector = Ints;
  static constexpr int kRows = kLanes == 16 ? 6 : 5;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
#if defined(__AVX512F__)
    sum += (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)codes, (__m512i)weights), _mm512_set1_epi16(1));
#else
    sum += (Ints)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)codes, (__m256i)weights), _mm256_set1_epi16(1));
#endif
    // Or the compiler reorders the additions of several steps, and runs out of registers.
    asm("" : "+v"(sum));
  }
};
#endif

#if defined(__AVX512F__) || (defined(__AVX2__) && defined(NORMVIT_ASSEMBLES_AVX_VNNI))
#define NORMVIT_VNNI
// In assembly, so that the compiler is never allowed VNNI, and one build serves CPUs with and without it.
struct VnniDot {
  using Scalar = std::int32_t;
  using Vector = Ints;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
#if defined(__AVX512F__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(weights));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(weights));
#endif
  }
};
#endif

}  // namespace normvit::product
