// Resizes maps as torch.nn.functional.interpolate does, without align_corners.
#pragma once

#include "steps/step.h"

namespace normvit::steps {

enum class Resizing { kNearest, kBilinear };

// Resizes x to `height` and `width`, and writes the top left corner that has the shape `written`.
// `addend` has that shape too, and is added unless it is null.
void resize(int threads, Resizing resizing, MapShape shape, const float* x, Index height, Index width, MapShape written,
            const float* addend, float* y);

}  // namespace normvit::steps
