// The steps that make a vision transformer's tokens and pool them. Tokens are a map of (images, tokens, 1, channels).
#include "steps/steps.h"

namespace normvit::steps {
namespace {

struct EmbedTokens : Step {
  const std::vector<float> table;
  const Index tokens, prefix;

  EmbedTokens(std::vector<float> table_, Index channels_, Index prefix_)
      : Step(channels_), table(std::move(table_)), tokens(table.size() / channels), prefix(prefix_) {
    require_fit(tokens * channels == (Index)table.size() && prefix >= 0 && prefix < tokens);
  }

  bool works_in_place() const override { return false; }

  MapShape output_shape(MapShape input) const override {
    if (input.area() != tokens - prefix) throw std::invalid_argument("x is not of the size that has positions");
    return {input.images, tokens, 1, channels};
  }

  void run(int, Workspace&, MapShape shape, const float* x, float* y) const override {
    const Index start = prefix * channels, size = shape.area() * channels;
    for (Index image = 0; image < shape.images; ++image, x += size, y += table.size()) {
      std::copy_n(table.data(), start, y);
      for (Index i = 0; i < size; ++i) y[start + i] = x[i] + table[start + i];
    }
  }
};

struct TokenMean : Step {
  const Index first, count;

  TokenMean(Index channels_, Index first_, Index count_) : Step(channels_), first(first_), count(count_) {}

  bool works_in_place() const override { return false; }

  MapShape output_shape(MapShape input) const override {
    if (count > input.area() - first) throw std::invalid_argument("x has too few tokens");
    return {input.images, 1, 1, channels};
  }

  void run(int, Workspace&, MapShape shape, const float* x, float* y) const override {
    for (Index image = 0; image < shape.images; ++image)
      for_vectors(channels, [&](Index c, auto lanes) {
        Vec sum{};
        for (Index t = first; t < first + count; ++t) sum += load(x + (image * shape.area() + t) * channels + c, lanes);
        store(y + image * channels + c, sum / (float)count, lanes);
      });
  }
};

}  // namespace

SharedStep make_embed_tokens(std::vector<float> table, Index channels, Index prefix) {
  require_fit(channels > 0);
  return std::make_shared<EmbedTokens>(std::move(table), channels, prefix);
}

SharedStep make_token_mean(Index channels, Index first, Index count) {
  require_fit(channels > 0 && first >= 0 && count > 0);
  return std::make_shared<TokenMean>(channels, first, count);
}

}  // namespace normvit::steps
