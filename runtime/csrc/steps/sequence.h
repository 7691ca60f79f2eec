// A list of steps that run one after another.
#pragma once

#include "steps/steps.h"

namespace normvit::steps {

class Sequence {
 public:
  explicit Sequence(std::vector<SharedStep> steps) : steps_(std::move(steps)) { require_fit(!steps_.empty()); }

  MapShape output_shape(MapShape shape) const {
    for (const SharedStep& step : steps_) {
      if (shape.channels != step->channels)
        throw std::invalid_argument("x has the wrong shape: " + std::to_string(shape.channels) + " channels, not " +
                                    std::to_string(step->channels));
      shape = step->output_shape(shape);
    }
    return shape;
  }

  // x is left as it was. A large batch goes a few images at a time, which keeps it in cache and the workspace small.
  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const {
    const Index input_size = shape.size() / shape.images, output_size = output_shape(shape).size() / shape.images;
    const Index at_once = std::max<Index>(1, threads * kValuesPerThread / std::max(input_size, output_size));
    const Index images = shape.images, turns = ceil_div(images, at_once);
    for (Index turn = 0; turn < turns; ++turn) {
      const Index first = turn * images / turns;
      shape.images = (turn + 1) * images / turns - first;
      run_together(threads, workspace, shape, x + first * input_size, y + first * output_size);
    }
  }

 private:
  static constexpr Index kValuesPerThread = 128 * 1024;

  void run_together(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const {
    const auto in_place = [](const SharedStep& step) { return step->works_in_place(); };
    float* to = nullptr;
    int turn = 0;
    for (auto step = steps_.begin(); step != steps_.end(); ++step) {
      const MapShape output = (*step)->output_shape(shape);
      if (std::all_of(step + 1, steps_.end(), in_place))
        to = y;
      else if (!to || !in_place(*step))
        to = workspace.between[turn++ % 2].reserve(output.size());
      (*step)->run(threads, workspace, shape, x, to);
      x = to, shape = output;
    }
  }

  std::vector<SharedStep> steps_;
};

}  // namespace normvit::steps
