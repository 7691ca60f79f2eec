// Float vectors as wide as the instruction set this module is compiled for.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define NORMVIT_INLINE inline __attribute__((always_inline))
#define NORMVIT_INLINE_LAMBDA __attribute__((always_inline))
#define NORMVIT_UNROLL _Pragma("GCC unroll 32")

namespace normvit {

using Index = std::int64_t;

#if defined(__AVX512F__)
constexpr Index kLanes = 16;
#elif defined(__AVX2__)
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

struct BFloat16 {
  std::uint16_t bits;
};

// How many lanes of a vector hold data. Loads fill the others with zero.
struct Full {};
struct Tail {
  Index count;
};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

NORMVIT_INLINE Vec splat(float value) { return value - Vec{}; }

NORMVIT_INLINE Vec load(const float* from, Full = {}) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

NORMVIT_INLINE Vec load(const BFloat16* from, Full = {}) {
#if defined(__AVX512F__)
  return (Vec)((Bits)_mm512_maskz_cvtepu16_epi32(0xffff, _mm256_loadu_si256((const __m256i*)from)) << 16);
#elif defined(__AVX2__)
  return (Vec)((Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)) << 16);
#else
  Halves halves;
  std::memcpy(&halves, from, sizeof halves);
  return (Vec)(__builtin_convertvector(halves, Bits) << 16);
#endif
}

NORMVIT_INLINE void store(float* to, Vec v, Full = {}) { std::memcpy(to, &v, sizeof v); }

#if defined(__AVX512F__)
// Its instructions are used in assembly, so that the module still builds for, and runs on, CPUs without them.
NORMVIT_INLINE bool has_avx512_bfloat16() { return __builtin_cpu_supports("avx512bf16"); }
#endif

// Rounds to nearest even and keeps NaN, as PyTorch does. A CPU that does so itself also rounds subnormals to zero.
NORMVIT_INLINE void store(BFloat16* to, Vec v, Full = {}) {
#if defined(__AVX512F__)
  if (__builtin_expect(has_avx512_bfloat16(), 1)) {
    __m256i narrow;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(v));
    return _mm256_storeu_si256((__m256i*)to, narrow);
  }
#endif
  const Bits bits = (Bits)v;
  const Bits rounded = (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
  const Halves halves = __builtin_convertvector(v == v ? rounded : Bits{} + 0x7fc0u, Halves);
  std::memcpy(to, &halves, sizeof halves);
}

NORMVIT_INLINE Bits used_lanes(Tail tail) {
  Bits lane{};
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return (Bits)(lane < (std::uint32_t)tail.count);
}

NORMVIT_INLINE Vec zero_unused(Vec v, Full) { return v; }
NORMVIT_INLINE Vec zero_unused(Vec v, Tail tail) { return (Vec)((Bits)v & used_lanes(tail)); }

// Tails make no function call, which would push every vector of the loop around them out of its register.
template <class T>
NORMVIT_INLINE Vec load(const T* from, Tail tail) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps((1u << tail.count) - 1, from);
  if constexpr (std::is_same_v<T, BFloat16>) {
    const __m256i halves = _mm256_maskz_loadu_epi16((1u << tail.count) - 1, from);
    return (Vec)((Bits)_mm512_maskz_cvtepu16_epi32(0xffff, halves) << 16);
  }
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) return _mm256_maskload_ps(from, (__m256i)used_lanes(tail));
#endif
  T padded[kLanes] = {};
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < tail.count) padded[i] = from[i];
  return load(padded);
}

template <class T>
NORMVIT_INLINE void store(T* to, Vec v, Tail tail) {
  T padded[kLanes];
  store(padded, v);
  NORMVIT_UNROLL
  for (int i = 0; i < kLanes; ++i)
    if (i < tail.count) to[i] = padded[i];
}

// Folds the lanes in halves with combine(a, b), which takes floats or vectors of any width.
template <class Combine>
NORMVIT_INLINE float reduce_lanes(Vec v, Combine combine) {
#if defined(__AVX2__)
#if defined(__AVX512F__)
  const __m256 eight = combine(_mm512_maskz_extractf32x8_ps(0xff, v, 0), _mm512_maskz_extractf32x8_ps(0xff, v, 1));
#else
  const __m256 eight = v;
#endif
  const __m128 four = combine(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  const __m128 two = combine(four, _mm_movehl_ps(four, four));
  return combine(two[0], two[1]);
#else
  return combine(combine(v[0], v[2]), combine(v[1], v[3]));
#endif
}

NORMVIT_INLINE float sum_lanes(Vec v) {
  return reduce_lanes(v, [](auto a, auto b) NORMVIT_INLINE_LAMBDA { return a + b; });
}

// Each gives b where either is NaN, as the x86 instructions do. Compilers may not find those by themselves.
#if defined(__AVX512F__)
NORMVIT_INLINE Vec minimum(Vec a, Vec b) { return _mm512_maskz_min_ps(0xffff, a, b); }
NORMVIT_INLINE Vec maximum(Vec a, Vec b) { return _mm512_maskz_max_ps(0xffff, a, b); }
#elif defined(__AVX2__)
NORMVIT_INLINE Vec minimum(Vec a, Vec b) { return _mm256_min_ps(a, b); }
NORMVIT_INLINE Vec maximum(Vec a, Vec b) { return _mm256_max_ps(a, b); }
#else
NORMVIT_INLINE Vec minimum(Vec a, Vec b) { return a < b ? a : b; }
NORMVIT_INLINE Vec maximum(Vec a, Vec b) { return a > b ? a : b; }
#endif

NORMVIT_INLINE bool all_finite(Vec v) {
  const Vec zero_or_nan = v - v;
#if defined(__AVX512F__)
  return !_mm512_cmp_ps_mask(zero_or_nan, zero_or_nan, _CMP_UNORD_Q);
#else
  return sum_lanes(zero_or_nan) == 0;
#endif
}

NORMVIT_INLINE Vec square_root(Vec v) {
  for (int i = 0; i < kLanes; ++i) v[i] = __builtin_sqrtf(v[i]);
  return v;
}

// Calls body(offset, lanes) over `count` values, a vector at a time.
template <class Body>
NORMVIT_INLINE void for_vectors(Index count, Body body) {
  Index at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, Full{});
  if (at < count) body(at, Tail{count - at});
}

// Calls body with `size`, between 1 and Max, as a compile-time constant.
template <int Max, class Body>
NORMVIT_INLINE void with_constant(Index size, Body body) {
  if (size == Max) return body(std::integral_constant<int, Max>{});
  if constexpr (Max > 1) with_constant<Max - 1>(size, body);
}

}  // namespace normvit
