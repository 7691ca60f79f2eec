// The functions of normvit.h.
#include "capi/status.h"

using namespace normvit::capi;

struct normvit_model {
  OpenModel opened;
  nvt::Card card;
  int threads;
  std::optional<double> floor;
  std::vector<const char*> class_names = {};
  normvit_info info = {};
};

namespace {

// As in Python, which refuses a larger image file.
constexpr std::size_t kMaxPixels = 256'000'000;

normvit_task task_of(const nvt::Card& card) {
  if (card.task == nvt::Task::kClassification) return NORMVIT_CLASSIFICATION;
  if (card.task == nvt::Task::kMultilabel) return NORMVIT_MULTILABEL;
  return card.task == nvt::Task::kDetection ? NORMVIT_DETECTION : NORMVIT_SEGMENTATION;
}

void fill_info(normvit_model& model) {
  nvt::Card& card = model.card;
  for (const std::string& name : card.classes) model.class_names.push_back(name.c_str());
  while (card.ids.size() < card.classes.size()) card.ids.push_back(card.ids.size());
  model.info = {task_of(card),   int(card.classes.size()), model.class_names.data(),
                card.ids.data(), card.size,                model.opened.instruction_set};
}

// A result together with the memory that it points to.
struct OwnedResult : normvit_result {
  explicit OwnedResult(Labels labels_) : normvit_result{}, own_labels(std::move(labels_)) {
    scores = own_labels.scores.data(), labels = own_labels.chosen.data(), label_count = own_labels.chosen.size();
  }
  explicit OwnedResult(const Detections& found) : normvit_result{} {
    for (const auto& [label, score, box, masks] : found.objects) {
      const auto& [place, pixels] = patches.emplace_back(enlarged(masks));
      own_objects.push_back({label, score, float(box[0]), float(box[1]), float(box[2]), float(box[3]), pixels.data(),
                             place.left, place.top, place.size().width, place.size().height});
    }
    objects = own_objects.data(), object_count = own_objects.size(), reached_max_objects = found.reached_limit;
  }
  explicit OwnedResult(std::vector<std::uint16_t> mask_) : normvit_result{}, own_mask(std::move(mask_)) {
    mask = own_mask.data();
  }

  Labels own_labels;
  std::vector<normvit_object> own_objects;
  std::vector<Patch> patches;
  std::vector<std::uint16_t> own_mask;
};

}  // namespace

const char* normvit_last_error(void) { return last_error; }

const char* normvit_version(void) { return NORMVIT_VERSION; }

normvit_options normvit_default_options(void) {
  return {NORMVIT_DEFAULT, NORMVIT_DEFAULT, NORMVIT_DEFAULT, NORMVIT_DEFAULT, NORMVIT_DEFAULT, NORMVIT_DEFAULT};
}

normvit_status normvit_open(const char* path, const normvit_options* options, normvit_model** model) {
  if (model) *model = nullptr;
  return status_of([&] {
    require(path && model, "normvit_open needs a path, and a place for the model. One of them is NULL.");
    const normvit_options chosen = options ? *options : normvit_default_options();
    OpenModel opened = open_with_best_kernels(path);
    nvt::Card card = overridden(*opened.network, chosen);
    std::unique_ptr<normvit_model> made(
        new normvit_model{std::move(opened), std::move(card), chosen.threads, lowered_floor(chosen)});
    fill_info(*made);
    *model = made.release();
  });
}

void normvit_close(normvit_model* model) { delete model; }

const normvit_info* normvit_get_info(const normvit_model* model) { return model ? &model->info : nullptr; }

normvit_status normvit_predict(const normvit_model* model, const uint8_t* rgb, int width, int height, size_t stride,
                               normvit_result** result) {
  if (result) *result = nullptr;
  return status_of([&] {
    require(model && rgb && result, "normvit_predict needs a model, pixels and a place for the result. One is NULL.");
    require(width > 0 && height > 0, "The image's width and height must be at least 1.");
    const ImageView image{rgb, {width, height}, stride ? stride : 3 * std::size_t(width)};
    require(image.size.area() <= kMaxPixels, "The image has over 256 million pixels. Predict on parts of it.");
    require(image.stride >= 3 * std::size_t(width), "The stride is in bytes, and must be 0 or at least 3 * width.");
    require(image.stride <= PTRDIFF_MAX / std::size_t(height), "The stride must not be negative or huge.");
    const Predictor predictor{*model->opened.network, model->card, threads_for(model->threads), model->floor};
    if (model->info.task == NORMVIT_DETECTION)
      *result = new OwnedResult(detect(predictor, image));
    else if (model->info.task == NORMVIT_SEGMENTATION)
      *result = new OwnedResult(segment(predictor, image));
    else
      *result = new OwnedResult(classify(predictor, image));
  });
}

void normvit_free_result(normvit_result* result) { delete static_cast<OwnedResult*>(result); }
