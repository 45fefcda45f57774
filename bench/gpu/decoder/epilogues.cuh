#pragma once

#include "arithmetic.cuh"

/// What becomes of each pair of a product's sums. `prepare` needs nothing of the stage before, and
/// gives a function of the sums, the norm's scale and what `read` has loaded.
namespace decoder {

struct Projected {
  Word* y;
  unsigned position;
  unsigned group;

  __device__ auto prepare(unsigned pair) const {
    return [*this, pair, rotate = Rotation(position, pair, group)](float2 sums, float scale, Word) {
      y[pair] = rotate({sums.x * scale, sums.y * scale});
    };
  }
  __device__ Word read(unsigned) const { return 0; }
};

struct Added {
  const Word* residual;
  Word* y;

  __device__ auto prepare(unsigned pair) const {
    return [*this, pair](float2 sums, float, Word before) {
      y[pair] = to_word(to_floats(before).x + sums.x, to_floats(before).y + sums.y);
    };
  }
  __device__ Word read(unsigned pair) const { return residual[pair]; }
};

struct Gated {
  __half* y;

  __device__ auto prepare(unsigned pair) const {
    return [*this, pair](float2 sums, float scale, Word) {
      y[pair] = gated({sums.x * scale, sums.y * scale});
    };
  }
  __device__ Word read(unsigned) const { return 0; }
};

struct Scored {
  float2* logits;

  __device__ auto prepare(unsigned pair) const {
    return [*this, pair](float2 sums, float scale, Word) {
      logits[pair] = {sums.x * scale, sums.y * scale};
    };
  }
  __device__ Word read(unsigned) const { return 0; }
};

}  // namespace decoder
