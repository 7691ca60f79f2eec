// AVX2 with FMA, and AVX-VNNI where the CPU has it.
#pragma once

#include <cpuid.h>

#include "arch/x86/avx.h"

namespace normvit {

NORMVIT_INLINE Vec load(const BFloat16* from, Full = {}) {
  return (Vec)((Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)) << 16);
}
NORMVIT_INLINE Vec load(const float* from, Tail tail) { return _mm256_maskload_ps(from, (__m256i)used_lanes(tail)); }
NORMVIT_INLINE void store_low_bytes(std::uint8_t* to, Vec v) {
  const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
  _mm_storel_epi64((__m128i*)to,
                   _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}
// In assembly, as GCC otherwise moves a tile's twelve sums between registers, and spills some inside the loop.
NORMVIT_INLINE void multiply_add(Vec& sum, Vec a, Vec b) {
  Vec result = sum;  // An operand that is an array's element would keep the array in memory.
  asm("vfmadd231ps %2, %1, %0" : "+x"(result) : "x"(a), "x"(b));
  sum = result;
}
NORMVIT_INLINE Vec minimum(Vec a, Vec b) { return _mm256_min_ps(a, b); }
NORMVIT_INLINE Vec maximum(Vec a, Vec b) { return _mm256_max_ps(a, b); }

NORMVIT_INLINE void split_pairs(Vec& a, Vec& b, int round) {
  const Vec evens = round < 2 ? _mm256_shuffle_ps(a, b, 0x88) : _mm256_permute2f128_ps(a, b, 0x20);
  b = round < 2 ? _mm256_shuffle_ps(a, b, 0xdd) : _mm256_permute2f128_ps(a, b, 0x31), a = evens;
}

NORMVIT_INLINE void transpose(Vec (&square)[kLanes]) {
  Vec fours[kLanes];
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Vec a = _mm256_unpacklo_ps(square[i], square[i + 1]), b = _mm256_unpacklo_ps(square[i + 2], square[i + 3]);
    const Vec c = _mm256_unpackhi_ps(square[i], square[i + 1]), d = _mm256_unpackhi_ps(square[i + 2], square[i + 3]);
    fours[i] = _mm256_shuffle_ps(a, b, 0x44), fours[i + 1] = _mm256_shuffle_ps(a, b, 0xee);
    fours[i + 2] = _mm256_shuffle_ps(c, d, 0x44), fours[i + 3] = _mm256_shuffle_ps(c, d, 0xee);
  }
  NORMVIT_UNROLL
  for (int i = 0; i < 4; ++i) {
    square[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
    square[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
  }
}

constexpr int kTileVectors = 2;
using BFloat16Pairs = Float32;

struct Int8Pairs {
  using Vector = Ints;
  static constexpr int kRows = 5;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
    sum += (Ints)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)codes, (__m256i)weights), _mm256_set1_epi16(1));
    asm("" : "+v"(sum));  // Or the compiler reorders the additions of several steps, and runs out of registers.
  }
};

struct Int8Runs : Int8Pairs {
  static NORMVIT_INLINE Ints begin_run(Ints codes, Ints weights) {
    return (Ints)_mm256_maddubs_epi16((__m256i)codes, (__m256i)weights);
  }
  static NORMVIT_INLINE Ints extend_run(Ints run, Ints codes, Ints weights) {
    run = (Ints)_mm256_add_epi16((__m256i)run, (__m256i)begin_run(codes, weights));
    asm volatile("" : "+x"(run));
    return run;
  }
  static NORMVIT_INLINE Ints load_factors(const std::int8_t* from) {
    return (Ints)_mm256_cvtepi8_epi16(read<__m128i>(from));
  }
  static NORMVIT_INLINE void end_run(Ints& sum, Ints run, Ints factors) {
    Ints result = sum + (Ints)_mm256_madd_epi16((__m256i)run, (__m256i)factors);
    asm volatile("" : "+x"(result));
    sum = result;
  }
};

#if defined(NORMVIT_ASSEMBLES_AVX_VNNI)
struct Int8Dot {
  using Vector = Ints;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(weights));
  }
};

inline bool has_int8_dot() {
  unsigned eax = 0, ebx, ecx, edx, avx_vnni = 1 << 4;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & avx_vnni);
}
#else
using Int8Dot = Int8Pairs;
#endif

}  // namespace normvit
