#pragma once

#include <utility>

#include "attention.cuh"
#include "epilogues.cuh"
#include "packing.cuh"

namespace decoder {

inline constexpr int kLargestGroup = 8;

struct Heads {
  const Word* projected;
  Word* attended;
  __half* keys;
  __half* values;
  std::size_t head_elements;
  int group;
  int position;
};

/// One block's attention for one key and value head. It calls `wait` before it reads `projected`.
template <int kWarps, class Wait>
__device__ __forceinline__ void attend_head(const Heads& heads, int head, void* shared, Wait wait) {
  auto* own = static_cast<Word*>(shared);
  HeadAttention<kWarps> attention(heads.keys + head * heads.head_elements,
                                  heads.values + head * heads.head_elements, heads.position);
  wait();
  const unsigned words = (heads.group + 2) * kHeadWords;
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x)
    own[i] = heads.projected[head * words + i];
  __syncthreads();
  attention.finish(
      reinterpret_cast<const uint4*>(own), heads.group,
      reinterpret_cast<float*>(own + (kLargestGroup + 2) * kHeadWords),
      [&](unsigned i, Word word) { heads.attended[head * heads.group * kHeadWords + i] = word; });
}
template <int kWarps>
inline constexpr std::size_t kAttentionBytes = (kLargestGroup + 2) * kHeadWords * sizeof(Word) +
                                               HeadAttention<kWarps>::scratch_bytes(kLargestGroup);

/// The stages of a step, which each contender launches in its own way. The token and the position
/// are fixed, so there is no stage for the embedding.
class Stages {
 public:
  Stages(const PackedModel& model, const Cache& cache, unsigned token)
      : model_(model),
        cache_(cache),
        token_(token),
        words_(model.shape.layers *
               (model.shape.projected() + model.shape.attended() + model.shape.inner +
                2 * model.shape.width) /
               2),
        logits_(model.shape.vocabulary) {}

  const tw::cuda::Array<Word>& activations() const { return words_; }
  const tw::cuda::Array<float>& logits() const { return logits_; }

  /// Calls `multiply(matrix, x, epilogue)` and `attend(heads, count)`. Each follows the one before.
  template <class Multiply, class Attend>
  void for_each(Multiply multiply, Attend attend) const {
    const Shape& s = model_.shape;
    const int position = cache_.positions - 1;
    Word* unused = words_.data();
    const auto make = [&](int activations) {
      return std::exchange(unused, unused + activations / 2);
    };
    const auto* x = reinterpret_cast<const Word*>(&model_.embedding[std::size_t{token_} * s.width]);
    std::size_t cached = 0;
    for (const Layer<Packed>& layer : model_.layers) {
      Word* projected = make(s.projected());
      Word* attended = make(s.attended());
      Word* mixed = make(s.width);
      Word* hidden = make(s.inner);
      Word* result = make(s.width);
      multiply(layer.project, x, Projected{projected, unsigned(position), unsigned(s.group)});
      attend(Heads{projected, attended, cache_.keys.data() + cached, cache_.values.data() + cached,
                   cache_.head_elements(), s.group, position},
             s.kv_heads);
      multiply(layer.mix, attended, Added{x, mixed});
      multiply(layer.gate_up, mixed, Gated{reinterpret_cast<__half*>(hidden)});
      multiply(layer.down, hidden, Added{mixed, result});
      x = result;
      cached += s.kv_heads * cache_.head_elements();
    }
    multiply(model_.logits, x, Scored{reinterpret_cast<float2*>(logits_.data())});
  }

 private:
  const PackedModel& model_;
  const Cache& cache_;
  unsigned token_;
  tw::cuda::Array<Word> words_;
  tw::cuda::Array<float> logits_;
};

}  // namespace decoder
