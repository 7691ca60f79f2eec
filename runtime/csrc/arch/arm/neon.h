// 64-bit ARM: NEON, with the dot-product instructions where the CPU has them.
#pragma once

#include <arm_neon.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif

#include "arch/generic.h"

namespace normvit {

NORMVIT_INLINE void store_low_bytes(std::uint8_t* to, Vec v) {
  const uint16x4_t halves = vmovn_u32((uint32x4_t)v);
  const uint8x8_t bytes = vmovn_u16(vcombine_u16(halves, halves));
  std::memcpy(to, &bytes, kLanes);
}

// Six rows of four vectors take 24 of the 32 registers.
constexpr int kTileVectors = 4;
// Before ARMv8.6 no instruction multiplies unsigned bytes by signed ones.
constexpr bool kSignedCodes = true;
using BFloat16Pairs = Float32;

struct Int8Pairs {
  using Vector = Ints;
  static constexpr int kRows = 5;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
    const int8x16_t a = (int8x16_t)codes, b = (int8x16_t)weights;
    sum = vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
  }
};

struct Int8Dot {
  using Vector = Ints;
  static constexpr int kRows = 6;
  static NORMVIT_INLINE void add(Ints& sum, Ints codes, Ints weights) {
#if defined(__ARM_FEATURE_DOTPROD)
    sum = vdotq_s32(sum, (int8x16_t)codes, (int8x16_t)weights);
#else
    // Only the assembler is told of the instruction, so that one build serves CPUs with and without it.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(codes), "w"(weights));
#endif
  }
};

#if defined(__ARM_FEATURE_DOTPROD)
inline bool has_int8_dot() { return true; }
#elif defined(HWCAP_ASIMDDP)
inline bool has_int8_dot() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

}  // namespace normvit
