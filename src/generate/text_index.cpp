#include "generate/text_index.h"

#include <algorithm>

#include "support/random.h"

namespace tw::generate {
namespace {

constexpr int kMostPlacesTried = 32;
constexpr std::size_t kLongestMatch = 32;

std::uint64_t hash_of(TokenSpan tokens) {
  std::uint64_t hash = 0;
  for (const std::int64_t token : tokens) hash = Rng(hash + token).next();
  return hash;
}

std::int64_t common_suffix(TokenSpan a, TokenSpan b) {
  a = a.last(std::min(a.size(), kLongestMatch));
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

}  // namespace

void TextIndex::append(std::int64_t token) {
  const auto place = static_cast<std::int32_t>(tokens_.size());
  for (auto& [order, latest, earlier] : chains_) {
    const bool is_linked = tokens_.size() >= order && token != kBreak;
    earlier.push_back(is_linked ? std::exchange(latest[hash_of(tokens().last(order))], place) : 0);
  }
  tokens_.push_back(token);
}

TextIndex::Continuation TextIndex::continuation_of(TokenSpan text) const {
  Continuation best;
  for (const auto& [order, latest, earlier] : chains_) {
    if (best.matched > 0 || text.size() < order) continue;
    const auto found = latest.find(hash_of(text.last(order)));
    std::int32_t place = found == latest.end() ? 0 : found->second;
    for (int tried = 0; place > 0 && tried < kMostPlacesTried; ++tried, place = earlier[place]) {
      const std::int64_t matched = common_suffix(text, tokens().first(place));
      if (matched > best.matched) best = {tokens_[place], matched};
      if (matched == best.matched && tokens_[place] != best.token) best.is_contested = true;
    }
  }
  return best;
}

}  // namespace tw::generate
