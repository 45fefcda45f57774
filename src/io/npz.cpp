#include "io/npz.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "io/npy.h"
#include "support/error.h"
#include "support/files.h"
#include "support/memory.h"

namespace tw {
namespace {

constexpr std::string_view kArraySuffix = ".npy";
/// Deflate cannot do better than this.
constexpr std::uint64_t kBestCompression = 1032;
constexpr std::int64_t kLargestRead = 1 << 30;

void require_whole(bool whole) { require(whole, "the archive is cut short or damaged"); }

std::string current_name(unzFile archive) {
  unz_file_info64 info{};
  require_whole(unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0) ==
                UNZ_OK);
  std::string name(info.size_filename, '\0');
  require_whole(unzGetCurrentFileInfo64(archive, nullptr, name.data(), name.size(), nullptr, 0,
                                        nullptr, 0) == UNZ_OK);
  return name;
}

std::string unpack(unzFile archive, std::int64_t size) {
  require_memory(size, "the array");
  std::string bytes(size, '\0');
  for (std::int64_t done = 0; done < size;) {
    const int got = unzReadCurrentFile(archive, &bytes[done], std::min(size - done, kLargestRead));
    require_whole(got > 0);
    done += got;
  }
  return bytes;
}

}  // namespace

bool NpzFile::is_one(const std::filesystem::path& path) {
  return size_of_file(path) >= 2 && read_file(path, 0, 2) == "PK";
}

NpzFile::NpzFile(const std::filesystem::path& path)
    : path_(path), archive_(unzOpen64(path.c_str()), unzClose) {
  in_context([&] { return fmt::format("'{}'", path_.string()); },
             [&] {
               require(archive_ != nullptr, "the archive is empty, cut short or damaged");
               int status = unzGoToFirstFile(archive_.get());
               for (; status == UNZ_OK; status = unzGoToNextFile(archive_.get())) {
                 const std::string name = current_name(archive_.get());
                 if (name.ends_with(kArraySuffix))
                   names_.push_back(name.substr(0, name.size() - kArraySuffix.size()));
               }
               require_whole(status == UNZ_END_OF_LIST_OF_FILE);
               require(!names_.empty(), "it is a zip archive, but not of NumPy arrays");
             });
}

Tensor NpzFile::read(const std::string& name) {
  return in_context([&] { return fmt::format("'{}', array '{}'", path_.string(), name); },
                    [&] {
                      require_whole(unzGoToFirstFile(archive_.get()) == UNZ_OK);
                      // unzLocateFile would stop at names of 256 bytes.
                      while (current_name(archive_.get()) != name + std::string(kArraySuffix))
                        require_whole(unzGoToNextFile(archive_.get()) == UNZ_OK);
                      return read_current();
                    });
}

Tensor NpzFile::read_current() {
  unzFile archive = archive_.get();
  unz_file_info64 info{};
  require_whole(unzGetCurrentFileInfo64(archive, &info, nullptr, 0, nullptr, 0, nullptr, 0) ==
                UNZ_OK);
  require((info.flag & 1) == 0 &&
              (info.compression_method == 0 || info.compression_method == Z_DEFLATED),
          "it is encrypted, or compressed in a way that NumPy does not use");
  require_whole(info.compressed_size <= static_cast<std::uint64_t>(size_of_file(path_)) &&
                info.uncompressed_size <= info.compressed_size * kBestCompression &&
                unzOpenCurrentFile(archive) == UNZ_OK);
  Tensor tensor = read_npy(static_cast<std::int64_t>(info.uncompressed_size),
                           [&](std::int64_t size) { return unpack(archive, size); });
  // The checksum is tested only once every byte has been read.
  require_whole(unzeof(archive) == 1 && unzCloseCurrentFile(archive) == UNZ_OK);
  return tensor;
}

}  // namespace tw
