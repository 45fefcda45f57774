#pragma once

#include <array>
#include <unordered_map>

#include "generate/page_pool.h"

namespace tw::generate {

/// Finds where the end of a text has occurred before, and what came next there.
class TextIndex {
 public:
  /// Goes between texts that do not continue each other.
  static constexpr std::int64_t kBreak = -1;

  void append(std::int64_t token);
  TokenSpan tokens() const { return tokens_; }

  struct Continuation {
    std::int64_t token = 0;
    std::int64_t matched = 0;  // Tokens before it that are the text's last. Zero if none was found.
    bool is_contested = false;  // Whether as long a match goes on differently.
  };
  /// That of the longest match, and of the latest among equals.
  Continuation continuation_of(TokenSpan text) const;

 private:
  /// Links the places that follow the same few tokens, as LZ77 compressors do.
  struct Chains {
    std::size_t order;
    std::unordered_map<std::uint64_t, std::int32_t> latest = {};
    std::vector<std::int32_t> earlier = {};  // By place. Zero ends a chain.
  };

  Tokens tokens_;
  /// The chain of a common token is too long to follow to its end, so a longer key comes first.
  std::array<Chains, 2> chains_{Chains{3}, Chains{1}};
};

}  // namespace tw::generate
