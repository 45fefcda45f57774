#pragma once

#include "generate/copied_steps.h"
#include "generate/paged_steps.h"

namespace tw::generate {

/// A decoder in an ONNX file: as it is, and rewritten to keep its cache in pages.
class ExportModel {
 public:
  /// Throws Error if the model is no decoder.
  ExportModel(const std::string& path, const driver::Options& options);
  ExportModel(const ExportModel&) = delete;
  ExportModel& operator=(const ExportModel&) = delete;

  driver::Engine& engine() { return backend_.engine(); }
  std::int64_t vocabulary() const { return signature_.vocabulary(); }
  bool rounds_to_bytes() const { return backend_.facts().products.contains(DType::kI8); }
  CopiedSteps& copied() { return copied_; }

  // These throw passes::Unpageable.
  std::unique_ptr<graph::Decoder> paged_decoder();
  /// Covers what paging cannot prove: the first positions, one row alone, and that a prompt gives
  /// what its tokens give one by one.
  void compare_first_steps(PagedSteps& paged, PagePool& pool);

 private:
  passes::Export import_for_paging();

  driver::TiledBackend backend_;
  const ExportSignature signature_;
  LengthSwitches switches_;
  CopiedSteps copied_;
};

}  // namespace tw::generate
