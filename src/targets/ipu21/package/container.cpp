#include "targets/ipu21/package/container.h"

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "support/error.h"
#include "support/pages.h"

namespace tw::ipu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 4> kMagic{'T', 'W', 'P', '\x1A'};

struct Header {
  std::array<char, 4> magic;
  std::uint32_t version;
  std::uint64_t checksum;  // XXH3 of everything after this field.
  std::array<std::uint64_t, 3> sizes;
};

std::uint64_t checksum_of(std::string_view file) {
  file.remove_prefix(offsetof(Header, sizes));
  return XXH3_64bits(file.data(), file.size());
}

}  // namespace

std::string wrap(std::string_view tables, std::string_view host_program,
                 std::span<const std::string_view> images, std::uint32_t version) {
  Header header{kMagic, version, 0, {tables.size(), host_program.size(), 0}};
  for (const std::string_view image : images) header.sizes[2] += image.size();
  std::string bytes(sizeof header, '\0');
  reserve_pages(bytes, sizeof header + header.sizes[0] + header.sizes[1] + header.sizes[2]);
  bytes.append(tables).append(host_program);
  for (const std::string_view image : images) bytes.append(image);
  std::memcpy(bytes.data(), &header, sizeof header);
  header.checksum = checksum_of(bytes);
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

bool starts_as_package(std::string_view bytes) {
  return bytes.starts_with(std::string_view(kMagic.data(), kMagic.size()));
}

Sections unwrap(std::string_view bytes) {
  require(!bytes.empty(), "the file is empty");
  require(starts_as_package(bytes), "this is not a tilewright package");
  Header header{};
  require(bytes.size() >= sizeof header, "the package is cut short in its header");
  std::memcpy(&header, bytes.data(), sizeof header);
  require(header.version >= 1 && header.version <= kPackageVersion,
          "the package has format version {}, but this tilewright reads versions 1 to {}",
          header.version, kPackageVersion);
  std::string_view rest = bytes.substr(sizeof header);
  const auto take = [&](std::uint64_t size) {
    require(size <= rest.size(), "the package is cut short: it ends after {} bytes", bytes.size());
    const std::string_view part = rest.substr(0, size);
    rest.remove_prefix(size);
    return part;
  };
  const Sections sections{take(header.sizes[0]), take(header.sizes[1]), take(header.sizes[2]),
                          header.version};
  require(rest.empty() && header.checksum == checksum_of(bytes),
          "the package is damaged: its checksum does not match");
  return sections;
}

}  // namespace tw::ipu
