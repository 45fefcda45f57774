#include "support/error.h"

namespace tw {

std::string printable(std::string_view message) {
  // UTF-8 spells the control characters U+0080 to U+009F as 0xC2 and that byte.
  const auto starts_high_control = [&](std::size_t i) {
    return i + 1 < message.size() && message[i] == '\xC2' && (message[i + 1] & 0xE0) == 0x80;
  };
  std::string shown;
  for (std::size_t i = 0; i < message.size(); ++i) {
    const auto byte = static_cast<unsigned char>(message[i]);
    if ((byte < ' ' && byte != '\n') || byte == 0x7f || starts_high_control(i) ||
        (i > 0 && starts_high_control(i - 1))) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += message[i];
    }
  }
  return shown;
}

}  // namespace tw
