#include "model/model.h"

#include <pthread.h>

#include "model/build_card.h"
#include "model/file.h"
#include "model/head.h"
#include "model/memory_pool.h"
#include "model/pixels.h"

namespace normvit::model {
namespace {

using steps::MapShape;

constexpr Index kLongestSide = 16384;
// A segmenter's or a detector's image is padded to a multiple of this, so that each map lines up with the next.
constexpr Index kCoarsestStride = 32;
// Small images go through the graph together, up to about this many pixels for each thread.
constexpr Index kPixelsPerThread = 64 * 1024;

class LoadedModel : public nvt::Model {
 public:
  LoadedModel(Content content, const Value& call, bool bfloat16)
      : content_(std::move(content)), card_text_(call[0].text()), card_(build_card(call[1])),
        has_fixed_size_(call[2].flag()),
        head_((card_.task == nvt::Task::kDetection ? build_objects_head : build_logits_head)(call[4], card_)),
        graph_(call[3], head_->inputs, {.bfloat16 = bfloat16}) {
    plan(1, card_.size, card_.size);
  }

  const nvt::Card& card() const override { return card_; }
  std::string_view card_text() const override { return card_text_; }
  std::string_view content() const override { return content_.view(); }
  bool has_masks() const override { return head_->has_masks; }
  bool has_fixed_size() const override { return has_fixed_size_; }

  nvt::Outputs run(nvt::Images images, const nvt::RunOptions& asked) const override {
    check(images, asked);
    nvt::RunOptions options = asked;
    options.threads = usable_threads(asked.threads, 1024);
    const Index area = images.height * images.width;
    const Index at_once = std::max<Index>(1, options.threads * kPixelsPerThread / area);
    std::unique_ptr<Memory> memory = pool_.take();
    nvt::Outputs outputs;
    for (Index first = 0; first < images.count; first += at_once) {
      const Index count = std::min(at_once, images.count - first);
      std::vector<MapView> maps = plan(count, images.height, images.width);
      graph_.allocate(*memory, maps);
      normalize_pixels(options.threads, card_, {images.pixels + 3 * first * area, count, images.height, images.width},
                       maps[0]);
      graph_.run(options.threads, *memory, maps);
      head_->append_outputs({images.height, images.width, maps, options, memory->workspace}, outputs);
    }
    pool_.give_back(std::move(memory));
    return outputs;
  }

 private:
  void check(nvt::Images images, const nvt::RunOptions& options) const {
    const auto [shorter, longer] = std::minmax(images.height, images.width);
    expect(images.count >= 0 && (images.pixels || !images.count), "there are no pixels");
    expect(shorter >= 1 && longer <= kLongestSide, "an image's sides must be from 1 to 16,384 pixels");
    expect(!has_fixed_size_ || (shorter == card_.size && longer == card_.size), "this model runs at one size only");
    const int objects = options.max_objects.value_or(1);
    expect(objects >= 1 && objects <= kMostObjects, "max_objects must be from 1 to 100,000");
    for (const double share : {options.nms_iou.value_or(0), options.min_score.value_or(0)})
      expect(share >= 0 && share <= 1, "nms_iou and min_score must be from 0 to 1");
  }

  std::vector<MapView> plan(Index images, Index height, Index width) const {
    const Index unit = card_.resize == nvt::Resize::kFit ? kCoarsestStride : 1;
    std::vector<MapView> maps = graph_.plan({images, ceil_div(height, unit) * unit, ceil_div(width, unit) * unit, 3});
    head_->check(maps);
    return maps;
  }

  const Content content_;
  const std::string card_text_;
  const nvt::Card card_;
  const bool has_fixed_size_;
  const std::unique_ptr<const Head> head_;
  const Graph graph_;
  mutable MemoryPool pool_;
};

std::unique_ptr<const nvt::Model> build_model(const Content& content, bool bfloat16) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { forked = true; }); });
  try {
    const Value call = parse_table(content);
    if (!call.is_call("model", 5)) call.reject("a model");
    return std::make_unique<LoadedModel>(content, call, bfloat16);
  } catch (const std::invalid_argument& fault) {
    throw nvt::FileError(nvt::FileError::kDamaged, std::string("is damaged: ") + fault.what() + ". Export it again.");
  }
}

}  // namespace
}  // namespace normvit::model

namespace normvit {

std::unique_ptr<const nvt::Model> open_model(const char* path, bool bfloat16) {
  return model::build_model(model::read_file(path), bfloat16);
}

std::unique_ptr<const nvt::Model> parse_model(std::string_view content, bool bfloat16) {
  return model::build_model(model::copy_content(content), bfloat16);
}

}  // namespace normvit
