// Builds a step from the call that describes it, for `normvit.optimize` and for .nvt files alike.
#pragma once

#include "model/build_layers.h"

namespace normvit::model {

// Throws std::invalid_argument unless the call is whole and its sizes fit.
steps::SharedStep build_step(const Value& call, Products products);

}  // namespace normvit::model
