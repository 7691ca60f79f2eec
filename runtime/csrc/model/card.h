// What a model file says about its task, its classes and how an image is brought to its size.
// The fields are those of normvit_runtime's Card and Preprocessing. Each is within the limits of docs/nvt-format.md.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace nvt {

enum class Task { kClassification, kMultilabel, kSegmentation, kDetection };
// Segmenters and detectors always fit, and other models never do.
enum class Resize { kCrop, kSquash, kPad, kFit };
// In the order of Pillow's Image.Resampling.
enum class Interpolation { kNearest, kLanczos, kBilinear, kBicubic, kBox, kHamming };

struct Card {
  Task task;
  // At least one name, in UTF-8.
  std::vector<std::string> classes;
  // Each class's category id or mask value in the user's data. Empty if the data had none.
  std::vector<std::int64_t> ids;
  // For labels and objects: the least score at which each class is reported. Empty for other tasks.
  std::vector<double> thresholds;

  int size;
  std::optional<int> short_side, tile;
  std::optional<double> max_zoom;
  double crop_pct;
  Resize resize;
  Interpolation interpolation;
  // For values from 0 to 1. Model::run applies them, so a caller needs the mean only as the colour of padding.
  std::array<double, 3> mean, std;

  // The user's own limits for objects, which also apply when tiles are joined. Model::run knows the defaults.
  std::optional<int> max_objects;
  std::optional<double> nms_iou;
};

}  // namespace nvt
