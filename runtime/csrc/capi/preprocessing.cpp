// Brings an image to a model's size, as normvit_runtime/preprocessing.py does. Python's round() is std::nearbyint.
#include "capi/predictor.h"
#include "capi/resizing.h"

namespace normvit::capi {
namespace {

constexpr double kSmallestReduction = 256;
constexpr int kLongestSide = 16384;

Size fitted(const nvt::Card& card, Size image) {
  const double longer = std::max(image.width, image.height), shorter = std::min(image.width, image.height);
  double scale = std::min(card.size / longer, card.short_side.value_or(card.size) / shorter);
  scale = std::min(scale, card.max_zoom.value_or(scale));
  const auto scaled = [&](int side) { return std::max(1, int(std::nearbyint(side * scale))); };
  return {scaled(image.width), scaled(image.height)};
}

// The part of one side that timm's resize and centre crop keep.
Extent centre(const nvt::Card& card, double side, int shorter) {
  const double resized = std::trunc(std::trunc(card.size / card.crop_pct) * side / shorter);
  const double start = std::nearbyint((resized - card.size) / 2);
  return {float(start * side / resized), float((start + card.size) * side / resized)};
}

Image centred_on_mean_colour(const nvt::Card& card, const Image& image) {
  std::uint8_t colour[3];
  for (int i = 0; i < 3; ++i) colour[i] = std::clamp(std::nearbyint(255 * card.mean[i]), 0.0, 255.0);
  Image square({card.size, card.size});
  for (std::size_t i = 0; i < square.pixels.size(); i += 3) std::copy_n(colour, 3, &square.pixels[i]);
  const auto [width, height] = image.size;
  const int left = (card.size - width) / 2, top = (card.size - height) / 2;
  for (int y = 0; y < height; ++y) std::copy_n(image.view().row(y), 3 * width, square.row(top + y) + 3 * left);
  return square;
}

Image squared(const nvt::Card& card, ImageView image) {
  const Filter filter = card.interpolation == nvt::Interpolation::kBilinear ? Filter::bilinear : Filter::bicubic;
  const Size square{card.size, card.size};
  if (card.resize == nvt::Resize::kSquash) return resized(image, square, filter);
  if (card.resize == nvt::Resize::kPad)
    return centred_on_mean_colour(card, resized(image, fitted(card, image.size), filter));
  const auto [width, height] = image.size;
  const int shorter = std::min(width, height);
  return resized(image, square, filter, centre(card, width, shorter), centre(card, height, shorter));
}

}  // namespace

Image square_input(const nvt::Card& card, ImageView image) {
  const double min_side = std::max(kSmallestReduction, std::trunc(2 * card.size / card.crop_pct));
  const int factor = std::min(image.size.width, image.size.height) / min_side;
  return factor > 1 ? squared(card, reduced(image, factor).view()) : squared(card, image);
}

Image fitted_input(const nvt::Card& card, ImageView image) {
  const Size size = fitted(card, image.size);
  // The network would refuse it too, but only after gigabytes had been spent on resizing.
  if (std::max(size.width, size.height) > kLongestSide)
    throw std::invalid_argument("A tile would be run at over 16,384 px. Set a smaller tile, or an img_size.");
  return resized(image, size, Filter::bilinear);
}

}  // namespace normvit::capi
