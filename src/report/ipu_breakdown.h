#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "targets/ipu21/audit/profile.h"

namespace tw::report {

/// One chip's modelled cycles in an inference, by operator and by kernel.
struct Breakdown {
  struct Operator {
    std::string name;
    std::string type;
    std::optional<ipu::Cycles> estimate = {};
    std::vector<ipu::Notes::Choice> choices = {};
    /// Its name, with what it is in later layers if they call it something else.
    std::string title = name;
    int repeats = 1;
    /// Its share of the critical path.
    ipu::Timing::Split path = {};
    ipu::Cycles assumed = 0;
    /// Part of `path.compute`: copies, casts and other changes of layout.
    ipu::Cycles rearranging = 0;
    /// On the average tile.
    double mean_rearranging = 0;
    /// The most that one of its kernels runs on, those that rearrange aside.
    int tiles = 0;

    ipu::Cycles cycles() const {
      return path.compute + path.exchange + path.patching + path.waiting;
    }
  };
  struct Step {
    std::uint32_t op;
    std::string kernel = {};  // Empty for an exchange.
    bool rearranges = false;
    int phase = -1;  // As the audit numbers them.
  };

  /// Operators whose names differ only in their numbers, as those of layers that were not rolled.
  struct Kind {
    std::string title;
    std::vector<std::uint32_t> operators = {};  // The one with the most cycles first.
    ipu::Cycles cycles = 0;
    ipu::Cycles assumed = 0;
  };

  std::vector<Operator> operators;  // In program order.
  std::vector<Kind> kinds;
  std::vector<Step> steps;
  /// The critical path's compute.
  std::map<std::string, ipu::Cycles> kernels;
};

/// One for each chip.
std::vector<Breakdown> break_down(const ipu::Package& package,
                                  const ipu::audit::PipelineProfile& profile);

}  // namespace tw::report
