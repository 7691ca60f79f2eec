// Turns a classifier's or multi-label model's logits into probabilities and labels.
#include "capi/predictor.h"

namespace normvit::capi {
namespace {

void softmax(std::vector<float>& values) {
  const float largest = *std::max_element(values.begin(), values.end());
  double total = 0;
  for (float& value : values) total += value = std::exp(value - largest);
  for (float& value : values) value /= total;
}

void sigmoid(std::vector<float>& values) {
  for (float& value : values) value = 1 / (1 + std::exp(-value));
}

}  // namespace

Labels classify(const Predictor& predictor, ImageView image) {
  const nvt::Card& card = predictor.card;
  const bool is_multilabel = card.task == nvt::Task::kMultilabel;
  std::vector<float> scores = predictor.run(square_input(card, image)).logits;
  is_multilabel ? sigmoid(scores) : softmax(scores);
  std::vector<int> chosen;
  for (std::size_t label = 0; label < scores.size(); ++label) {
    if (std::isnan(scores[label])) scores[label] = 0;
    if (!is_multilabel || scores[label] >= card.thresholds[label]) chosen.push_back(label);
  }
  std::stable_sort(chosen.begin(), chosen.end(), [&](int a, int b) { return scores[a] > scores[b]; });
  return {std::move(scores), std::move(chosen)};
}

}  // namespace normvit::capi
