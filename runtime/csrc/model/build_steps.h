// Builds a step from the call that describes it, for `normvit.optimize` and for .nvt files alike.
#pragma once

#include "model/build_layers.h"

namespace normvit::model {

// Throws std::invalid_argument unless the call is whole and its sizes fit. `dot` is as for build_linear.
steps::SharedStep build_step(const Value& call, bool dot = has_int8_dot());

}  // namespace normvit::model
