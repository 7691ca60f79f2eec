// AVX-512 F, BW, DQ and VL, with VNNI and BF16 where the CPU has them.
#pragma once

#include "arch/x86/avx.h"

namespace normvit {

NORMVIT_INLINE bool has_int8_dot() { return __builtin_cpu_supports("avx512vnni"); }
NORMVIT_INLINE bool has_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }

NORMVIT_INLINE Vec widen(__m256i halves) { return (Vec)((Bits)_mm512_maskz_cvtepu16_epi32(0xffff, halves) << 16); }
NORMVIT_INLINE Vec load(const BFloat16* from, Full = {}) { return widen(_mm256_loadu_si256((const __m256i*)from)); }
NORMVIT_INLINE Vec load(const float* from, Tail tail) { return _mm512_maskz_loadu_ps((1u << tail.count) - 1, from); }
NORMVIT_INLINE Vec load(const BFloat16* from, Tail tail) {
  return widen(_mm256_maskz_loadu_epi16((1u << tail.count) - 1, from));
}
// Unlike the fallback, the CPU's own conversion rounds subnormals to zero.
NORMVIT_INLINE void store(BFloat16* to, Vec v, Full = {}) {
  if (!__builtin_expect(has_bfloat16(), 1)) return store<void>(to, v);
  __m256i narrow;
  asm volatile("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(v));
  _mm256_storeu_si256((__m256i*)to, narrow);
}
NORMVIT_INLINE void store_low_bytes(std::uint8_t* to, Vec v) {
  _mm_storeu_si128((__m128i*)to, _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)v));
}
NORMVIT_INLINE Vec minimum(Vec a, Vec b) { return _mm512_maskz_min_ps(0xffff, a, b); }
NORMVIT_INLINE Vec maximum(Vec a, Vec b) { return _mm512_maskz_max_ps(0xffff, a, b); }
NORMVIT_INLINE bool all_finite(Vec v) { return !_mm512_cmp_ps_mask(v - v, v - v, _CMP_UNORD_Q); }

template <class Combine>
NORMVIT_INLINE float reduce_lanes(Vec v, Combine combine) {
  const EightFloats eight =
      combine(_mm512_maskz_extractf32x8_ps(0xff, v, 0), _mm512_maskz_extractf32x8_ps(0xff, v, 1));
  return reduce_lanes(eight, combine);
}

NORMVIT_INLINE void split_pairs(Vec& a, Vec& b, int round) {
  const Vec evens =
      round < 2 ? _mm512_maskz_shuffle_ps(0xffff, a, b, 0x88) : _mm512_maskz_shuffle_f32x4(0xffff, a, b, 0x88);
  b = round < 2 ? _mm512_maskz_shuffle_ps(0xffff, a, b, 0xdd) : _mm512_maskz_shuffle_f32x4(0xffff, a, b, 0xdd);
  a = evens;
}

// Four perfect shuffles of sixteen rows.
NORMVIT_INLINE void transpose(Vec (&square)[kLanes]) {
  const Bits low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  NORMVIT_UNROLL
  for (int round = 0; round < 4; ++round) {
    Vec shuffled[kLanes];
    NORMVIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      shuffled[i] = _mm512_permutex2var_ps(square[i / 2], (__m512i)(i % 2 ? low + 8 : low), square[i / 2 + 8]);
    NORMVIT_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = shuffled[i];
  }
}

constexpr int kTileVectors = 4;

struct Int8Pairs {
  using Vector = Ints;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
    sum += (Ints)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)codes, (__m512i)weights), _mm512_set1_epi16(1));
    asm("" : "+v"(sum));  // Or the compiler reorders the additions of several steps, and runs out of registers.
  }
};

using Int8Runs = Int8Pairs;

struct Int8Dot : Int8Pairs {
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(weights));
  }
};

struct BFloat16Pairs {
  using Vector = Vec;
  using Value = BFloat16;
  static constexpr Index kValues = 2;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Vec& sum, Vec a, Vec b) { asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); }

  static NORMVIT_INLINE Vec narrow(Vec low, Vec high) {
    Vec both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
  }
  template <class T>
  static NORMVIT_INLINE Vec pack_row(const T* row, Index count) {
    return narrow(load_some(row, count), count > kLanes ? load_some(row + kLanes, count - kLanes) : Vec{});
  }
  template <class T>
  static NORMVIT_INLINE Vec pack_columns(const T* row, const T* next, Index count) {
    const Vec even = load_some(row, count), odd = next ? load_some(next, count) : Vec{};
    if constexpr (sizeof(T) == sizeof(BFloat16)) return (Vec)((Bits)even >> 16 | (Bits)odd);
    const Bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Vec)_mm512_maskz_permutexvar_epi16(~0u, (__m512i)(lane | (lane + 16) << 16), (__m512i)narrow(even, odd));
  }
  static NORMVIT_INLINE void write(float* to, Vec sums) { store(to, sums); }
  static NORMVIT_INLINE void write(BFloat16* to, Vec sums) {
    __m256i halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(sums));
    _mm256_storeu_si256((__m256i*)to, halves);
  }
};

}  // namespace normvit
