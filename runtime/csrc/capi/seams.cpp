// Joins the objects of an image's tiles into one list. normvit_runtime/tasks/detection/seams.py gives the reasons.
#include "capi/objects.h"

namespace normvit::capi {
namespace {

constexpr double kSameObjectIou = 0.5;
// Within this share of its tile's side from a seam, a box may be cut off.
constexpr double kMargin = 0.02;
// A box whose centre is within this share of a seam is dropped, as the next tile sees it with more context.
constexpr double kRim = 0.1;

// One tile's view of an object, in the image's coordinates.
struct Sighting {
  Found object;
  int tile;
  bool is_cut;
};
using Indices = std::vector<int>;
using Pairs = std::vector<std::pair<int, int>>;

Box as_box(Rectangle r) { return {double(r.left), double(r.top), double(r.right), double(r.bottom)}; }
double area(Box box) { return std::max(box[2] - box[0], 0.0) * std::max(box[3] - box[1], 0.0); }
Box intersection(Box a, Box b) {
  return {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])};
}
Box enclosing(Box a, Box b) {
  return {std::min(a[0], b[0]), std::min(a[1], b[1]), std::max(a[2], b[2]), std::max(a[3], b[3])};
}
double iou(Box a, Box b) {
  const double shared = area(intersection(a, b));
  return shared / std::max(area(a) + area(b) - shared, 1e-12);
}

// The pairs of sightings that look alike where their tiles overlap, the best first.
Pairs matching_pairs(const std::vector<Rectangle>& tiles, const std::vector<Sighting>& seen) {
  std::vector<Indices> members(tiles.size());
  for (std::size_t i = 0; i < seen.size(); ++i) members[seen[i].tile].push_back(i);
  Pairs pairs;
  for (std::size_t tile = 0; tile < tiles.size(); ++tile)
    for (std::size_t other = 0; other < tile && !members[tile].empty(); ++other) {
      const Box shared = intersection(as_box(tiles[tile]), as_box(tiles[other]));
      if (area(shared) == 0) continue;
      for (const int ours : members[tile])
        for (const int theirs : members[other]) {
          const Found &a = seen[ours].object, &b = seen[theirs].object;
          if (a.label == b.label && iou(intersection(a.box, shared), intersection(b.box, shared)) > kSameObjectIou)
            pairs.push_back({ours, theirs});
        }
    }
  const auto score = [&](auto pair) { return double(seen[pair.first].object.score) * seen[pair.second].object.score; };
  std::stable_sort(pairs.begin(), pairs.end(), [&](auto a, auto b) { return score(a) > score(b); });
  return pairs;
}

// Groups the sightings that are one object, at most one from each tile. A group that joined another is left empty.
std::vector<Indices> groups(const std::vector<Rectangle>& tiles, const std::vector<Sighting>& seen) {
  std::vector<Indices> all;
  Indices group_of;
  for (int i = 0; i < int(seen.size()); ++i) all.push_back({i}), group_of.push_back(i);
  const auto same_tile = [&](int a, int b) { return seen[a].tile == seen[b].tile; };
  for (const auto& [first, second] : matching_pairs(tiles, seen)) {
    Indices &ours = all[group_of[first]], &theirs = all[group_of[second]];
    if (std::find_first_of(ours.begin(), ours.end(), theirs.begin(), theirs.end(), same_tile) != ours.end()) continue;
    for (const int index : std::exchange(theirs, {})) ours.push_back(index), group_of[index] = group_of[first];
  }
  return all;
}

// The best sighting that is whole, or else all the cut ones together, with the best score of the group.
Found merged(Indices group, std::vector<Sighting>& seen) {
  const auto score = [&](int index) { return seen[index].object.score; };
  std::stable_sort(group.begin(), group.end(), [&](int a, int b) { return score(a) > score(b); });
  Found result{seen[group[0]].object.label, score(group[0]), {}, {}};
  const auto whole = std::find_if(group.begin(), group.end(), [&](int i) { return !seen[i].is_cut; });
  const Indices parts = whole == group.end() ? group : Indices{*whole};
  Box box = seen[parts[0]].object.box;
  for (const int part : parts) {
    box = enclosing(box, seen[part].object.box);
    for (SmallMask& mask : seen[part].object.masks) result.masks.push_back(std::move(mask));
  }
  result.box = rounded(box);
  return result;
}

// Non-maximum suppression within each class.
std::vector<Found> without_repeats(std::vector<Found> objects, double max_iou) {
  std::stable_sort(objects.begin(), objects.end(), [](const Found& a, const Found& b) { return a.score > b.score; });
  std::vector<Found> kept;
  for (Found& object : objects) {
    const auto hides = [&](const Found& better) {
      return better.label == object.label && iou(better.box, object.box) > max_iou;
    };
    if (std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(std::move(object));
  }
  return kept;
}

}  // namespace

std::vector<Found> joined(const std::vector<Rectangle>& tiles, std::vector<std::vector<Found>> found, Size size,
                          std::optional<double> nms_iou) {
  const double side = std::max(tiles[0].size().width, tiles[0].size().height);
  const Box image = as_box({0, 0, size.width, size.height});
  std::vector<Sighting> seen;
  for (int tile = 0; tile < int(tiles.size()); ++tile)
    for (Found& object : found[tile]) {
      const Box frame = as_box(tiles[tile]);
      Box& box = object.box;
      for (int edge = 0; edge < 4; ++edge) box[edge] += frame[edge % 2];
      bool is_cut = false, is_on_rim = false;
      for (int edge = 0; edge < 4; ++edge) {
        if (frame[edge] == image[edge]) continue;
        is_cut |= std::abs(box[edge] - frame[edge]) < kMargin * side;
        is_on_rim |= std::abs((box[edge % 2] + box[edge % 2 + 2]) / 2 - frame[edge]) < kRim * side;
      }
      if (!is_on_rim) seen.push_back({std::move(object), tile, is_cut});
    }
  std::vector<Found> objects;
  for (const Indices& group : groups(tiles, seen))
    if (!group.empty()) objects.push_back(merged(group, seen));
  return without_repeats(std::move(objects), nms_iou.value_or(kSameObjectIou));
}

}  // namespace normvit::capi
