#pragma once

#include <span>

#include "targets/ipu21/mid/planner.h"

/// Models have their images as [n, channels, size...]. Convolutions and pools keep them as a matrix
/// [n x positions, channels] in panels, and so does the work between those.
namespace tw::ipu::mid {

/// The images of `shape` that `matrix` holds.
Source as_images(Planner& planner, const Source& matrix, const Shape& shape);

/// `x` as [n, positions, channels]. It broadcasts to images of `shape`, and the result does too.
Source channels_last(Planner& planner, const Source& x, const Shape& shape);

/// If the map turns [n, size..., channels] into images. An input is then placed in panels.
std::optional<Source> try_as_images(Planner& planner, const Source& x, const Strided& map);

/// If some of the parts are stored as images, and are joined along the channels.
std::optional<Source> try_joining_channels(Planner& planner, std::span<const Source> parts,
                                           int axis);

}  // namespace tw::ipu::mid
