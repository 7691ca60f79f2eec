// Opens and runs a .nvt file. Nothing in namespace nvt depends on the instruction set, so code for any CPU may use it.
#pragma once

#include <memory>
#include <stdexcept>
#include <string_view>

#include "model/card.h"

namespace nvt {

// A file that cannot be opened. what() goes on from the file's name: "is truncated: ...".
struct FileError : std::runtime_error {
  enum Cause { kUnreadable, kForeign, kNewer, kDamaged };
  FileError(Cause cause_, const std::string& message) : std::runtime_error(message), cause(cause_) {}
  Cause cause;
};

// Dense RGB bytes in (count, height, width, 3), already resized as the card says.
struct Images {
  const std::uint8_t* pixels;
  std::int64_t count, height, width;
};

struct RunOptions {
  int threads = 1;
  // For detectors, in place of the card's.
  std::optional<int> max_objects;
  std::optional<double> nms_iou;
  // For detectors: only objects with a higher score are kept. The default is the low one that AP is scored at.
  std::optional<double> min_score;
};

// The side of an object's mask.
constexpr int kMaskSize = 28;

struct Object {
  // x1, y1, x2, y2 in the pixels of Images, inside the image and with some area.
  std::array<float, 4> box;
  float score;
  std::int32_t label;
  // (kMaskSize, kMaskSize) probabilities, stretched over the box. Empty for a model without masks.
  std::vector<float> mask;
};

// The same values as the outputs of an ONNX export.
struct Outputs {
  // (count, classes) for a classifier or a multi-label model, and (count, height, width, classes) for a segmenter.
  std::vector<float> logits;
  // For a detector: each image's objects after NMS, best first. The card's thresholds are not applied.
  std::vector<std::vector<Object>> objects;
};

class Model {
 public:
  virtual ~Model() = default;

  virtual const Card& card() const = 0;
  // The whole card as JSON.
  virtual std::string_view card_text() const = 0;
  // The file's bytes.
  virtual std::string_view content() const = 0;
  virtual bool has_masks() const = 0;
  // Whether it takes only images of card().size on both sides.
  virtual bool has_fixed_size() const = 0;

  // Any number of threads may call this at once, and so may a forked child, which runs on one thread.
  // Throws std::invalid_argument for images or options that the model cannot take, and std::bad_alloc.
  virtual Outputs run(Images images, const RunOptions& options) const = 0;
};

}  // namespace nvt

// Each instruction set's build defines these. They throw nvt::FileError or std::bad_alloc. The model holds its own copy
// of the bytes, so the file may be replaced while it runs. With `bfloat16`, which the CPU must have, the float32
// products run in it.
namespace normvit {

std::unique_ptr<const nvt::Model> open_model(const char* path, bool bfloat16 = false);
std::unique_ptr<const nvt::Model> parse_model(std::string_view content, bool bfloat16 = false);

}  // namespace normvit
