// Any CPU: vectors of four floats, and float32 products alone.
#pragma once

#include "arch/generic.h"

namespace normvit {

constexpr int kTileVectors = 2;
constexpr bool kSignedCodes = false;
using Int8Pairs = Float32;
using Int8Runs = Float32;
using Int8Dot = Float32;
using BFloat16Pairs = Float32;

}  // namespace normvit
