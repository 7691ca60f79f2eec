// The inner step of a matrix product in training: a tile of outputs that lives in registers.
// It multiplies 32-bit words, each one float or two bfloat16 that are neighbours along the sum. Both kinds travel in a
// Vec, and both add up in float.
#pragma once

#include <stdexcept>

#include "simd.h"

namespace normvit {

constexpr int kTileRows = 6, kVectors = kLanes == 16 ? 4 : 2;
constexpr Index kColumns = kVectors * kLanes;

// Up to a vector of values, with zeros after the first `count`.
template <class T>
NORMVIT_INLINE Vec load_some(const T* from, Index count) {
  return count >= kLanes ? load(from) : count > 0 ? load(from, Tail{count}) : Vec{};
}

struct FloatWords {
  using Value = float;
  static constexpr Index kValues = 1;

  NORMVIT_INLINE static Vec broadcast(const float* word) { return splat(*word); }
  NORMVIT_INLINE static Vec multiply_add(Vec sum, Vec a, Vec b) { return sum + a * b; }
  // A vector of words from up to `count` values of a row that runs along the sum.
  template <class T>
  NORMVIT_INLINE static Vec along(const T* row, Index count) { return load_some(row, count); }
  // The same from a row that runs across it. `next` is the row after it, or null.
  template <class T>
  NORMVIT_INLINE static Vec across(const T* row, const T*, Index count) { return load_some(row, count); }
  template <class T>
  NORMVIT_INLINE static void write(T* to, Vec sums) { store(to, sums); }
};

#if defined(__AVX512F__)
// In assembly, so that the module still builds for, and runs on, AVX-512 CPUs without these instructions.
struct BFloat16Words {
  using Value = BFloat16;
  static constexpr Index kValues = 2;

  NORMVIT_INLINE static Vec broadcast(const float* word) { return _mm512_set1_ps(*word); }
  NORMVIT_INLINE static Vec multiply_add(Vec sum, Vec a, Vec b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
  NORMVIT_INLINE static Vec narrow(Vec low, Vec high) {
    Vec both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
  }
  template <class T>
  NORMVIT_INLINE static Vec along(const T* row, Index count) {
    return narrow(load_some(row, count), count > kLanes ? load_some(row + kLanes, count - kLanes) : Vec{});
  }
  template <class T>
  NORMVIT_INLINE static Vec across(const T* row, const T* next, Index count) {
    const Vec even = load_some(row, count), odd = next ? load_some(next, count) : Vec{};
    if constexpr (std::is_same_v<T, BFloat16>) return (Vec)((Bits)even >> 16 | (Bits)odd);
    const Bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Vec)_mm512_maskz_permutexvar_epi16(~0u, (__m512i)(lane | (lane + 16) << 16), (__m512i)narrow(even, odd));
  }
  NORMVIT_INLINE static void write(float* to, Vec sums) { store(to, sums); }
  NORMVIT_INLINE static void write(BFloat16* to, Vec sums) {
    __m256i halves;
    asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(sums));
    _mm256_storeu_si256((__m256i*)to, halves);
  }
};

inline bool has_bfloat16_words() { return has_avx512_bfloat16(); }
#else
inline bool has_bfloat16_words() { return false; }
#endif

// Calls body with the kind of word.
template <class Body>
void with_words(bool bfloat16, Body body) {
  if (!bfloat16) return body(FloatWords{});
#if defined(__AVX512F__)
  if (has_bfloat16_words()) return body(BFloat16Words{});
#endif
  throw std::invalid_argument("bfloat16 products need a CPU and a build with AVX-512 BF16");
}

// sums[p][v] += left(p) * right[v]
template <class Words, int P, int V, class Left>
NORMVIT_INLINE void multiply_words(Vec (&sums)[P][V], Left left, const float* right) {
  Vec rights[V];
  NORMVIT_UNROLL
  for (int v = 0; v < V; ++v) rights[v] = load(right + v * kLanes);
  NORMVIT_UNROLL
  for (int p = 0; p < P; ++p) {
    const Vec factor = Words::broadcast(left(p));
    NORMVIT_UNROLL
    for (int v = 0; v < V; ++v) sums[p][v] = Words::multiply_add(sums[p][v], factor, rights[v]);
  }
}

// Transposes a square of words.
NORMVIT_INLINE void transpose(Vec (&square)[kLanes]) {
#if defined(__AVX512F__)
  // Four perfect shuffles of sixteen rows.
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
#else
  float values[kLanes][kLanes];
  for (int i = 0; i < kLanes; ++i)
    for (int j = 0; j < kLanes; ++j) values[j][i] = square[i][j];
  std::memcpy(square, values, sizeof values);
#endif
}

}  // namespace normvit
