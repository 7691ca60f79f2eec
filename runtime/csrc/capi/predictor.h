// A model with the user's options, and each task's steps from an image to an answer.
// They mirror normvit_runtime/tasks/, and tests/native/test_c_answers.py holds the two equal.
#pragma once

#include "capi/normvit.h"
#include "capi/objects.h"
#include "model/model.h"

namespace normvit::capi {

struct UnsupportedCpu : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct OpenModel {
  std::unique_ptr<const nvt::Model> network;
  const char* instruction_set;
};
// Opens a file with the best kernels that this CPU runs, or those that NORMVIT_ISA names.
OpenModel open_with_best_kernels(const char* path);

// The model's card with the user's options in place of its own values. Throws std::invalid_argument for a bad one.
nvt::Card overridden(const nvt::Model& network, const normvit_options& options);

// The option min_score, if it asks for objects that a detector usually drops.
std::optional<double> lowered_floor(const normvit_options& options);

// The threads that a prediction may use now, given the option of that name.
int threads_for(int asked);

struct Predictor {
  const nvt::Model& network;
  const nvt::Card& card;
  int threads;
  // For a detector, in place of the score at which it drops objects.
  std::optional<double> floor;

  nvt::Outputs run(const Image& image) const {
    return network.run({image.pixels.data(), 1, image.size.height, image.size.width},
                       {threads, card.max_objects, card.nms_iou, floor});
  }
};

// Crops, squashes or pads an image to a classifier's square input.
Image square_input(const nvt::Card& card, ImageView image);
// Resizes an image or a tile to a detector's or segmenter's size, keeping its shape.
Image fitted_input(const nvt::Card& card, ImageView image);

struct Labels {
  std::vector<float> scores;
  std::vector<int> chosen;
};
Labels classify(const Predictor& predictor, ImageView image);

struct Detections {
  std::vector<Found> objects;
  bool reached_limit = false;
};
Detections detect(const Predictor& predictor, ImageView image);

// Each pixel's class.
std::vector<std::uint16_t> segment(const Predictor& predictor, ImageView image);

}  // namespace normvit::capi
