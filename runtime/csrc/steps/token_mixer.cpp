// MVFormer's token mixer, in two phases, since a filter reads the lines of other blocks.
#include "steps/steps.h"

namespace normvit::steps {
namespace {

struct TokenMixer : Step {
  const Norm norm;
  const Layer widen, narrow;
  const float shift;
  const std::vector<FilterGroup> groups;
  const PerChannel residual_scale;

  TokenMixer(const Norm& norm_, Layer widen_, float shift_, std::vector<FilterGroup> groups_, Layer narrow_,
             PerChannel residual_scale_)
      : Step(norm_.channels), norm(norm_), widen(widen_), narrow(narrow_), shift(shift_), groups(std::move(groups_)),
        residual_scale(std::move(residual_scale_)) {
    Index filtered = 0;
    for (const auto& [filter, strip] : groups) {
      require_fit(filter.channels % kPanel == 0 &&
                  (!strip || (strip->channels == filter.channels && strip->rows == 1)));
      filtered += filter.channels;
    }
    require_fit(widen->inputs == channels && widen->outputs == filtered && narrow->inputs == filtered &&
                narrow->outputs == channels);
  }

  // Filters one vector of `hidden`'s channels into the block's second staging. `between` holds what a strip reads.
  void mix(Index channel, Map hidden, Map between, MapShape shape, const Block& block) const {
    const FilterGroup* group = groups.data();
    Index within = channel;
    for (; within >= group->first.channels; ++group) within -= group->first.channels;
    const auto apply = [&](const Filter& filter, Map from, Map to) {
      filter_block(filter, within, from.at(0, channel), shape, block, to.at(0, channel), to.pixel_stride);
    };
    if (group->second) apply(group->first, hidden, between.from(block.first_pixel));
    apply(group->second ? *group->second : group->first, group->second ? between : hidden, block.second.map());
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    // With an odd number, a pixel's panels do not crowd into one set of the cache.
    const Index wide = widen->outputs, pixels = shape.pixels() | 1;
    const Map hidden = Map::planes(workspace.hidden[0].reserve(pixels * wide), pixels);
    const Map between = Map::planes(workspace.hidden[1].reserve(pixels * wide), pixels);
    const Normalizer normalizer(threads, workspace, norm, shape, x);
    for_blocks(threads, workspace, shape, {channels, 0}, [&](const Block& block) {
      const Output activated{
          .to = hidden.from(block.first_pixel), .activation = Activation::kSquaredRelu, .shift = shift};
      multiply(block.threads, *widen, normalizer.input(block, *widen), activated, narrow.get());
    });
    for_blocks(threads, workspace, shape, {0, wide}, [&](const Block& block) {
      parallel_for(block.threads, wide / kPanel, [&](Index panel, int) {
        for (Index lane = 0; lane < kPanel; lane += kLanes) mix(panel * kPanel + lane, hidden, between, shape, block);
      });
      const Index start = block.first_pixel * channels;
      multiply(block.threads, *narrow, block.second.input(block.threads, *narrow, block.pixels),
               {Map::rows(y + start, channels), x + start, residual_scale.data()});
    });
  }
};

}  // namespace

SharedStep make_token_mixer(const Norm& norm, Layer widen, float shift, std::vector<FilterGroup> groups, Layer narrow,
                            PerChannel residual_scale) {
  return std::make_shared<TokenMixer>(norm, widen, shift, std::move(groups), narrow, std::move(residual_scale));
}

}  // namespace normvit::steps
