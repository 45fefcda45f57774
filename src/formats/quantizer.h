#pragma once

#include <map>
#include <memory>

#include "formats/weight_cache.h"
#include "support/strided.h"

namespace tw::formats {

/// What a matrix does in its model's graph.
enum class Role : std::uint8_t {
  kLayer,
  /// No other product comes after it, to average its errors out.
  kOutputLayer,
  /// It chooses experts. It is small, and a small error in it would choose others.
  kRouter,
  /// One expert's, in a stack of them.
  kExpert,
  /// A convolution's. Its windows overlap, so their inputs cannot be mixed.
  kFilter,
  /// A convolution's, which is too thin to gain from integers.
  kThinFilter,
};
/// `channels` and `filters` are those of one group.
Role role_of_filters(std::int64_t channels, std::int64_t filters, std::int64_t groups);

/// A thinner matrix is no layer, but a table such as frequencies, which needs all its digits.
inline constexpr std::int64_t kFewestRoundedInputs = 16;

/// A view of a tensor, which may still be in its file.
struct Part {
  Tensor tensor;
  Strided layout;
};

/// A constant right operand, as its model has it.
struct Source {
  struct NBits {
    int bits;
    std::int64_t block;
  };

  std::string name;  // Tells it from the model's others. Empty if it is not one of its weights.
  Role role;
  std::int64_t inputs;
  /// One, of floats [inputs..., outputs]. Or else the operands of a MatMulNBits from its codes on.
  std::vector<Part> parts;
  std::optional<NBits> nbits = {};

  std::int64_t outputs() const { return parts[0].layout.shape[nbits ? 0 : rank() - 1]; }
  int rank() const { return static_cast<int>(parts[0].layout.shape.size()); }
};

/// For each matrix, by its name: the squares of each input, summed over sample texts.
using Importance = std::map<std::string, std::vector<float>>;

/// Says what a precision means, for every target.
struct Quantizer {
  std::optional<DType> precision = {};
  /// A decoder reads each weight once in a step, so its formats are for size. Others' are for
  /// speed.
  bool decodes = false;
  std::shared_ptr<const Importance> importance = {};
  std::optional<WeightCache> cache = {};

  bool makes_integers() const { return precision == DType::kI8 || precision == DType::kI4; }
  /// One role for all that get the same formats, so that a weight with several is held once.
  Role as_it_matters(Role role) const;
  /// The file's own integers, or else those that the precision asks for. Nothing if the matrix is
  /// to be floats, whose type is the target's choice.
  std::optional<WeightFormat> format_of(const Source& source) const;
  /// For a source that has such a format.
  Coded coded(const Source& source) const;
};

/// Writes columns `first` on of floats [inputs..., outputs], each as a row, `pitch` apart.
void read_outputs(const Part& floats, std::int64_t first, std::int64_t count, float* to,
                  std::int64_t pitch);
/// The same view, of only the elements that it spans, in memory.
Part loaded(Part part);
/// The same view, loaded if `read_outputs` would otherwise read all of its file for each column.
Part ready_for_outputs(const Part& floats);

}  // namespace tw::formats
