#pragma once

#include "targets/cpu/expression.h"
#include "targets/cpu/page_cache.h"
#include "targets/cpu/weights.h"

/// Each function calls the kernels for one task.
namespace tw::cpu {

using PackedWeights = IdVector<tiled::WeightId, Weights::Shared>;

/// Of each stream of weights, what comes from memory while a product prepares its left operand.
inline constexpr std::int64_t kFirstBytes = 1024;

/// How the model says to round the left operand to bytes, if it does.
std::optional<kernels::Linear::Rounding> rounding_of(const Part& part, const tiled::Product& op);

/// It computes only so many of its rows.
void run_product(Part& part, const tiled::Product& op, const FusedSteps& fused,
                 const PackedWeights& weights, std::int64_t live_rows);
void run_recurrence(Part& part, const tiled::Recurrence& op, const PackedWeights& weights);

kernels::FilterShape filter_shape(const tiled::Convolution& op, const tiled::View& out);
void run_convolution(Part& part, const tiled::Convolution& op, const FusedSteps& fused,
                     const PackedWeights& weights);
void run_pool(Part& part, const tiled::Pool& op, const FusedSteps& fused);
void run_resample(Part& part, const tiled::Resample& op);

void run_attention(Part& part, const tiled::Attention& op, bool in_pairs);
void run_packed_attention(Part& part, const tiled::PackedAttention& op, const tiled::StepRows& rows,
                          bool in_pairs);
void run_append(const Part& part, const tiled::Append& op, const RunParameters& run, int layer);
void run_paged_attention(const Part& part, const tiled::PagedAttention& op,
                         const RunParameters& run, int layer);
void run_merge(const Part& part, const tiled::MergeParts& op);

void run_causal_conv(Part& part, const tiled::CausalConv& op, const RunParameters& run);
void run_linear_attention(Part& part, const tiled::LinearAttention& op, const RunParameters& run);

/// Only so many rows get slots. Returns how many experts they use.
int run_grouping(const Part& part, const tiled::GroupRows& op, std::int64_t live_rows);
void run_expert_product(const Part& part, const tiled::ExpertProduct& op,
                        const PackedWeights& weights);
/// What that reads first. Its rows have been grouped.
Packed::Streams first_weights_of(const Part& part, const tiled::ExpertProduct& op,
                                 const PackedWeights& weights);
/// Calls `visit(expert, row of the left operand)` for each slot that is not empty.
void for_each_slot(const tiled::Frame& frame, const tiled::ExpertProduct& op,
                   const std::function<void(std::int64_t, std::int64_t)>& visit);
void run_mixing(const Part& part, const tiled::MixExperts& op);

// Each of these makes one matrix.
void run_rows(const Part& part, const tiled::Route& op);
void run_rows(const Part& part, const tiled::Norm& op);
void run_rows(const Part& part, const tiled::Rotation& op);
void run_rows(const Part& part, const tiled::Extremes& op);
void run_rows(const Part& part, const tiled::Softmax& op);
void run_rows(const Part& part, const tiled::Reduce& op);
void run_rows(const Part& part, const tiled::RunningSum& op);
void run_rows(const Part& part, const tiled::Sort& op);
void run_rows(const Part& part, const tiled::Pointwise& op);

void run_copy(Part& part, const tiled::Copy& op, const tiled::Program& program);
void run_gather(const Part& part, const tiled::Gather& op, const tiled::Program& program);
void run_scatter(const Part& part, const tiled::Scatter& op, const tiled::Program& program);
void run_interpreted(const Part& part, const tiled::Interpret& op, const tiled::Program& program);

}  // namespace tw::cpu
