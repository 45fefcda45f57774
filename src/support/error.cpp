#include "support/error.h"

namespace tw {

std::string printable(std::string_view message) {
  std::string shown;
  for (const unsigned char byte : message) {
    if ((byte < ' ' && byte != '\n') || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += static_cast<char>(byte);
    }
  }
  return shown;
}

}  // namespace tw
