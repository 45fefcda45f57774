#pragma once

#include "formats/quantizer.h"

/// The integer weights of ONNX files, whose codes, scales and zero points are tensors of their own.
namespace tw::formats {

// For ONNX Runtime's MatMulNBits.
WeightFormat nbits_format(const Source& source);
Coded nbits_matrix(const Source& source);

/// Of int8 or uint8 [inputs..., outputs], with a scale of one. An unsigned byte stands for 128
/// less.
Coded byte_matrix(const Part& bytes);

}  // namespace tw::formats
