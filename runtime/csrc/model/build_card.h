// Reads the card's values from their call, which lets a program use them without a JSON parser.
#pragma once

#include "model/card.h"
#include "model/value.h"

namespace normvit::model {

constexpr int kMostObjects = 100000;

inline nvt::Card build_card(const Value& call) {
  if (!call.is_call("card", 15)) call.reject("a card");
  const auto colour = [](const Value& list, double least, double most) {
    expect(list.list().size() == 3, "a colour needs three values");
    return std::array{list[0].number(least, most), list[1].number(least, most), list[2].number(least, most)};
  };
  nvt::Card card{
      .task = nvt::Task(call[0].choice({"classification", "multilabel", "segmentation", "detection"})),
      .classes = call[1].each([](const Value& name) { return name.text(); }),
      .ids = call[2].each([](const Value& id) { return id.integer(INT64_MIN, INT64_MAX); }),
      .thresholds = call[3].each([](const Value& least) { return least.number(); }),
      .size = (int)call[4].integer(1, 4096),
      .crop_pct = call[8].number(0.01, 1),
      .resize = nvt::Resize(call[9].choice({"crop", "squash", "pad", "fit"})),
      .interpolation =
          nvt::Interpolation(call[10].choice({"nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"})),
      .mean = colour(call[11], 0, 1),
      .std = colour(call[12], 1e-6, 1e6),
  };
  if (!call[5].is_none()) card.short_side = call[5].integer(1, 4096);
  if (!call[6].is_none()) card.tile = call[6].integer(32, 1000000);
  if (!call[7].is_none()) card.max_zoom = call[7].number(1e-6, 1e6);
  if (!call[13].is_none()) card.max_objects = call[13].integer(1, kMostObjects);
  if (!call[14].is_none()) card.nms_iou = call[14].number(0, 1);

  const std::size_t classes = card.classes.size();
  const bool is_dense = card.task == nvt::Task::kSegmentation || card.task == nvt::Task::kDetection;
  const bool has_thresholds = card.task == nvt::Task::kMultilabel || card.task == nvt::Task::kDetection;
  expect(classes > 0 && (card.ids.empty() || card.ids.size() == classes), "its classes and ids do not match");
  expect(card.thresholds.size() == classes * has_thresholds, "its classes and thresholds do not match");
  expect(is_dense == (card.resize == nvt::Resize::kFit), "its task and its resizing do not match");
  expect(card.max_zoom.value_or(0) * card.tile.value_or(1) < 4096.5, "its tiles would be run at over 4,096 px");
  return card;
}

}  // namespace normvit::model
