#include "driver/ipu21/ipu_decoder.h"

#include <algorithm>
#include <cmath>

#include "driver/ipu21/compile_job.h"
#include "reference/interpreter.h"
#include "support/parallel.h"

namespace tw::driver {
namespace {

/// A row that only fills a step up. Nothing is stored for it, and it attends to nothing.
constexpr std::int64_t kNoPosition = -1;

ipu::sim::Line::Hooks polling(const Poll& poll) {
  return {.probe = {}, .progress = [&poll](double /*done*/) {
            if (poll) poll();
          }};
}

}  // namespace

IpuDecoder::IpuDecoder(std::shared_ptr<graph::Decoder> decoder, NamedTensors weights,
                       Options options)
    : decoder_(std::move(decoder)), weights_(std::move(weights)), options_(std::move(options)) {}

void IpuDecoder::compile(ipu::CacheSize cache, const Poll& poll) {
  const auto make_job = [this, cache] {
    return make_decoder_job(*decoder_, weights_, options_, cache);
  };
  Compiled compiled = compiler_.run(compiling(make_job, options_, options_.progress), poll);
  std::string bytes = ipu::encode(std::exchange(compiled.compilation.package, {}));
  compiled_ = std::move(compiled);
  program_.reset();
  // The simulator sees only what a .twp file would hold. Its SRAM takes the room of those bytes.
  ipu::Package package = ipu::decode(std::exchange(bytes, {}));
  program_.emplace(std::move(package));
  program_->discard_stored_weights();
  const ThreadLimit limit(options_.threads);
  step_timing_ = program_->time();
  chunk_cycles_ = program_->simulator().time_prompt().total;
}

std::vector<Tensor> IpuDecoder::step_inputs(std::span<const Rows> rows, std::size_t offset) {
  Shape tokens;
  Shape positions;
  for (const auto& [own, first] : rows) {
    tokens.push_back(offset < own.size() ? own[offset] : 0);
    positions.push_back(offset < own.size() ? first + static_cast<std::int64_t>(offset)
                                            : kNoPosition);
  }
  const TensorType type{DType::kI64, {std::ssize(rows)}};
  const Tensor in_cache = Tensor::from(type, positions);
  std::ranges::replace(positions, kNoPosition, 0);
  std::vector<Tensor> inputs = decoder_->at_positions(positions);
  inputs.insert(inputs.begin(),
                {Tensor::from(type, tokens), Tensor(type)});  // All rows are picked.
  inputs.push_back(in_cache);
  return reference::run_unrounded(program_->host_program(), inputs);
}

void IpuDecoder::require_unclipped(bool in_prompt) const {
  for (const ipu::sim::Strain& strain : program_->strains()) {
    const ipu::Chip& chip = program_->package().chips[strain.chip];
    const ipu::Program& program = in_prompt ? chip.prompt.value() : chip;
    require(
        strain.is_underflow(),
        "{} has values past float16's largest, 65,504, and clipping them would spoil the reply\n"
        "  help: use the precision f32, or the cpu target",
        strain.place < 0 ? "an embedding" : program.steps[strain.place].origin);
  }
}

void IpuDecoder::run_prompt(std::span<const Rows> rows, const Poll& poll) {
  const ThreadLimit limit(options_.threads);
  const std::int64_t sequences = std::ssize(rows);
  std::vector<std::vector<Tensor>> columns(program_->host_program().outputs.size());
  for (std::int64_t offset = 0; offset < chunk_tokens(); ++offset) {
    const std::vector<Tensor> inputs = step_inputs(rows, offset);
    for (std::size_t i = 0; i < columns.size(); ++i)
      columns[i].push_back(inputs.at(i).reshaped({sequences, inputs[i].count() / sequences}));
  }
  std::vector<Tensor> inputs(columns.size());
  std::ranges::transform(columns, inputs.begin(), [](const std::vector<Tensor>& parts) {
    return reference::evaluate(graph::Concat{1}, parts);
  });
  program_->simulator().run_prompt(inputs, polling(poll));
  require_unclipped(true);
}

std::vector<std::int64_t> IpuDecoder::run_step(std::span<const Rows> rows, const Poll& poll) {
  const ThreadLimit limit(options_.threads);
  const ipu::Package& package = program_->package();
  program_->simulator().run(step_inputs(rows, 0), polling(poll));
  require_unclipped(false);
  const ipu::Binding& choices = package.decoding.value().choices;
  step_host_bytes_ = ipu::audit::input_bytes(package) + ipu::bytes_of({&choices, 1});
  const std::vector<float> pairs =
      program_->simulator().read(package.chips.size() - 1, choices).to<float>();
  std::vector<std::int64_t> tokens(rows.size());
  for (std::size_t i = 0; i < tokens.size(); ++i)
    tokens[i] = std::isfinite(pairs[2 * i]) ? static_cast<std::int64_t>(pairs[2 * i + 1]) : -1;
  return tokens;
}

Tensor IpuDecoder::read_logits() {
  const ipu::Package::Output& logits = program_->package().outputs.at(0);
  step_host_bytes_ += ipu::bytes_of({&logits.binding, 1});
  return program_->simulator().read(logits.chip, logits.binding).cast(DType::kF32);
}

}  // namespace tw::driver
