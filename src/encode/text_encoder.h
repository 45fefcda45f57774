#pragma once

#include "driver/tiled/engine.h"
#include "import/hub/checkpoint.h"

namespace tw::encode {

/// Whole sequences, one after another.
struct Pack {
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> types;  // Which text of a pair each token is from.
  std::vector<std::int64_t> lengths;
};

/// Runs a Hugging Face encoder on the cpu target. A few programs serve all packs, and a sequence's
/// result does not depend on the rest of its pack. One thread at a time calls it.
class TextEncoder : public driver::Resident {
 public:
  TextEncoder(const std::filesystem::path& folder, hub::Encoding encoding, driver::Options options);

  const hub::EncoderArchitecture& architecture() const { return encoder_->architecture(); }

  /// A row for each token or for each sequence, and then rows of padding.
  Tensor run(Pack pack, const driver::Poll& poll);

  void write_trace(const std::filesystem::path& path) const;
  void replace_threads() override { engine_->replace_threads(); }

 private:
  void validate(const Pack& pack) const;

  std::unique_ptr<hub::Encoder> encoder_;
  std::unique_ptr<driver::Engine> engine_;
};

}  // namespace tw::encode
