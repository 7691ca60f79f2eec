// The head of a classifier, whose last map is one pixel, and of a segmenter, whose last map is enlarged to the image.
#include "model/head.h"

namespace normvit::model {
namespace {

using namespace steps;

struct LogitsHead : Head {
  const Index classes;
  const bool is_dense;

  LogitsHead(Index map, const nvt::Card& card)
      : classes(card.classes.size()), is_dense(card.task == nvt::Task::kSegmentation) {
    inputs = {map};
  }

  void check(const std::vector<MapView>& maps) const override {
    const MapShape shape = maps[inputs[0]].shape;
    expect(shape.channels == classes && (is_dense || shape.area() == 1), "its last map does not match its classes");
  }

  void append_outputs(const Batch& batch, nvt::Outputs& outputs) const override {
    const auto& [shape, values] = batch.maps[inputs[0]];
    std::vector<float>& logits = outputs.logits;
    if (!is_dense) return (void)logits.insert(logits.end(), values, values + shape.size());
    const MapShape padded = batch.maps[0].shape, written{shape.images, batch.height, batch.width, classes};
    const std::size_t start = logits.size();
    logits.resize(start + written.size());
    resize(batch.options.threads, Resizing::kBilinear, shape, values, padded.height, padded.width, written, nullptr,
           logits.data() + start);
  }
};

}  // namespace

std::unique_ptr<const Head> build_logits_head(const Value& call, const nvt::Card& card) {
  if (!call.is_call("logits", 1)) call.reject("a head that gives logits");
  return std::make_unique<LogitsHead>(map_index(call[0]), card);
}

}  // namespace normvit::model
