// Picks the code for the instruction set that is being compiled for. Each one's header adds faster overloads of the
// functions in generic.h, and defines the arithmetics of product/tile.h, all but Float32.
// An arithmetic that it lacks is an alias of a simpler one. It also sets kTileVectors, the width of a tile, and
// kSignedCodes, whether its int8 instructions take a token's bytes as signed.
#pragma once

#if defined(__AVX512F__) && !defined(NORMVIT_PORTABLE)
#define NORMVIT_LANES 16
#include "arch/x86/avx512.h"
#elif defined(__AVX2__) && !defined(NORMVIT_PORTABLE)
#define NORMVIT_LANES 8
#include "arch/x86/avx2.h"
#elif defined(__aarch64__) && !defined(NORMVIT_PORTABLE)
#define NORMVIT_LANES 4
#include "arch/arm/neon.h"
#else
#define NORMVIT_LANES 4
#include "arch/portable.h"
#endif
