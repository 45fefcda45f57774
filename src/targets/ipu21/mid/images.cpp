#include "targets/ipu21/mid/images.h"

#include <algorithm>

namespace tw::ipu::mid {
namespace {

std::int64_t positions_in(const Shape& images) {
  return element_count(std::span(images).subspan(2));
}

Strided to_images(const Shape& shape) {
  return transposed({shape[0], positions_in(shape), shape[1]}, {0, 2, 1});
}

}  // namespace

Source as_images(Planner& planner, const Source& matrix, const Shape& shape) {
  Source images = planner.remap(matrix, to_images(shape)).reshaped(shape);
  images.channels_last =
      std::make_shared<const Source>(matrix.reshaped({shape[0], positions_in(shape), shape[1]}));
  return images;
}

Source channels_last(Planner& planner, const Source& x, const Shape& shape) {
  Shape own(shape.size() - x.shape.size(), 1);
  own.insert(own.end(), x.shape.begin(), x.shape.end());
  Source images = x.reshaped(own);
  if (positions_in(own) != 1 && positions_in(own) != positions_in(shape)) {
    std::copy(shape.begin() + 2, shape.end(), own.begin() + 2);
    images = planner.expand(images, own);
  }
  if (images.channels_last) return *images.channels_last;
  return planner.remap(images, transposed({own[0], own[1], positions_in(own)}, {0, 2, 1}));
}

std::optional<Source> try_as_images(Planner& planner, const Source& x, const Strided& map) {
  if (map.shape.size() < 3 || element_count(map.shape) != x.count() || x.is_constant() ||
      coalesced(map) != coalesced(to_images(map.shape)))
    return {};
  const Index3 matrix{1, x.count() / map.shape[1], map.shape[1]};
  if (x.unplaced && !x.unplaced->value) {
    Layout layout = planner.spread(matrix);
    layout.order = Order::kOutput;
    planner.place(x, layout);
  }
  return as_images(planner, {x.shape, x.dtype, planner.view(x)}, map.shape);
}

std::optional<Source> try_joining_channels(Planner& planner, std::span<const Source> parts,
                                           int axis) {
  const auto is_stored_so = [](const Source& part) { return part.channels_last != nullptr; };
  if (axis != 1 || std::ranges::none_of(parts, is_stored_so)) return {};
  Shape shape = parts[0].shape;
  shape[1] = 0;
  std::vector<Source> matrices;
  for (const Source& part : parts) {
    matrices.push_back(channels_last(planner, part, part.shape));
    shape[1] += part.shape[1];
  }
  return as_images(planner, planner.concatenate(matrices, 2), shape);
}

}  // namespace tw::ipu::mid
