#pragma once

#include <string>
#include <string_view>

#include "targets/ipu21/package/package.h"

namespace tw::ipu {

/// The parts of a .twp file. Only the tables are a FlatBuffer, whose size is limited to 2 GiB.
struct Sections {
  std::string_view tables;
  std::string_view host_program;
  std::string_view image;
  std::uint32_t version = kPackageVersion;
};

inline constexpr int kDestinationAddressBits = 18;

/// Adds the header: magic, version, checksum and sizes. The image is those of the chips, in order.
std::string wrap(std::string_view tables, std::string_view host_program,
                 std::span<const std::string_view> images, std::uint32_t version = kPackageVersion);
bool starts_as_package(std::string_view bytes);
/// Checks the header. The result points into `bytes`.
Sections unwrap(std::string_view bytes);

}  // namespace tw::ipu
