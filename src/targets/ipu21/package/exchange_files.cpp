#include "targets/ipu21/package/exchange_files.h"

#include <fmt/format.h>

#include <set>

#include "support/error.h"
#include "support/files.h"
#include "support/json.h"

namespace tw::ipu {
namespace {

constexpr std::int64_t kLargestFile = std::int64_t{1} << 31;
constexpr std::int64_t kLargestWord = 0xFFFFFFFF;
constexpr int kProblemVersion = 4;
constexpr int kRowsVersion = 1;

template <class Read>
auto read_document(const std::filesystem::path& path, Read read) {
  const std::string text = read_gzip_or_plain(path, kLargestFile);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return read(parse_json(text)); });
}

std::vector<std::uint32_t> read_words(const Json& object, const char* key) {
  std::vector<std::uint32_t> words;
  for (const Json& word : list_member(object, key))
    words.push_back(as_integer(word, key, 0, kLargestWord));
  require(!words.empty(), "'{}' is empty", key);
  return words;
}

void read_transfer(const Json& entry, int tiles, Traffic& traffic) {
  const auto addresses = read_words(entry, "source_addresses");
  std::vector<std::int32_t> drift;
  drift.reserve(addresses.size());
  for (const Address address : addresses)
    drift.push_back(static_cast<std::int32_t>(address - addresses[0]));
  const int count = static_cast<int>(addresses.size());
  require(count == 1 || traffic.iterations == 1 || count == traffic.iterations,
          "it has {} source addresses, but an earlier transfer has {}", count, traffic.iterations);
  traffic.iterations = std::max(traffic.iterations, count);
  const Json width = entry.value("width", Json("Word32"));
  require(width == "Word32" || width == "Paired64", "'width' must be \"Word32\" or \"Paired64\"");
  const Json& destinations = list_member(entry, "destinations");
  traffic.transfers.push_back(
      {static_cast<Tile>(integer_member(entry, "source", 0, tiles - 1)), width == "Paired64",
       addresses[0],
       static_cast<std::int32_t>(integer_member(entry, "words", 1, kIpu21.tile_bytes / kWordBytes)),
       traffic.intern(drift), static_cast<std::uint32_t>(traffic.destinations.size()),
       static_cast<std::uint32_t>(destinations.size())});
  for (const Json& to : destinations) {
    require(to.is_object() || (to.is_array() && to.size() == 2),
            "a destination must be [tile, address]");
    traffic.destinations.push_back(
        {static_cast<Tile>(as_integer(to.is_array() ? to[0] : member(to, "tile"),
                                      "destination tile", 0, tiles - 1)),
         static_cast<Address>(as_integer(to.is_array() ? to[1] : member(to, "address"),
                                         "destination address", 0, kLargestWord))});
  }
}

std::vector<std::uint32_t> read_per_iteration(const Json& entry, const char* key, int iterations) {
  auto values = read_words(entry, key);
  require(values.size() == 1 || std::ssize(values) == iterations, "'{}' needs 1 or {} values", key,
          iterations);
  return values;
}

Patch read_patch(const Json& entry, std::int64_t row_words, int iterations) {
  Patch patch{static_cast<std::uint32_t>(integer_member(entry, "offset", 0, row_words - 1))};
  if (entry.contains("values")) {
    patch.values = read_per_iteration(entry, "values", iterations);
    patch.initial = patch.values[0];
    if (patch.values.size() == 1) patch.values.clear();
  } else {
    patch.initial = integer_member(entry, "initial", 0, kLargestWord);
    patch.step =
        static_cast<std::int32_t>(integer_member(entry, "step", -kLargestWord, kLargestWord));
  }
  return patch;
}

Row read_row(const Json& entry, int iterations) {
  Row row{read_words(entry, "words")};
  static const std::set<std::string> kKeys{"words", "incoming_base", "outgoing_base", "m6",
                                           "patches"};
  for (const auto& item : entry.items())
    require(kKeys.contains(item.key()), "field '{}' is unknown", item.key());
  if (entry.contains("incoming_base"))
    row.incoming_base = integer_member(entry, "incoming_base", 0, kLargestWord);
  if (entry.contains("outgoing_base"))
    row.outgoing_base = read_per_iteration(entry, "outgoing_base", iterations);
  row.m6 = entry.contains("m6") ? read_per_iteration(entry, "m6", iterations) : row.outgoing_base;
  if (!entry.contains("patches")) return row;
  std::set<std::uint32_t> patched;
  for (const Json& patch : list_member(entry, "patches")) {
    row.patches.push_back(read_patch(patch, std::ssize(row.words), iterations));
    require(patched.insert(row.patches.back().offset).second, "word {} is patched twice",
            row.patches.back().offset);
  }
  return row;
}

/// Files reach hundreds of megabytes, so only one entry at a time is held as a tree.
template <class Count, class Entry>
void write_phases(const std::filesystem::path& path, const std::string& version,
                  const Problem& problem, const char* key, Count count, Entry entry) {
  std::string text = fmt::format(R"({{{},"tile_count":{},"phases":[)", version, problem.tiles);
  for (std::size_t phase = 0; phase < problem.phases.size(); ++phase) {
    text += fmt::format("{}\n{{\"phase\":{},\"{}\":[", phase > 0 ? "," : "",
                        problem.phases[phase].phase, key);
    for (std::size_t i = 0; i < count(phase); ++i)
      text += (i > 0 ? ",\n" : "\n") + entry(phase, i).dump();
    text += "]}";
  }
  write_file(path, {text, "]}\n"});
}

Json to_json(const Traffic& traffic, const Transfer& transfer) {
  Json entry{{"source", transfer.source},
             {"words", transfer.words},
             {"width", transfer.paired ? "Paired64" : "Word32"}};
  for (int i = 0; i < (transfer.drift == Transfer::kStationary ? 1 : traffic.iterations); ++i) {
    entry["source_addresses"].push_back(traffic.source_address(transfer, i));
  }
  for (const Destination& to : traffic.destinations_of(transfer))
    entry["destinations"].push_back({to.tile, to.address});
  return entry;
}

Json to_json(const Row& row) {
  Json entry{{"words", row.words}};
  if (row.incoming_base != 0) entry["incoming_base"] = row.incoming_base;
  if (row.outgoing_base != Row().outgoing_base) entry["outgoing_base"] = row.outgoing_base;
  if (row.m6 != row.outgoing_base) entry["m6"] = row.m6;
  for (const Patch& patch : row.patches) {
    entry["patches"].push_back(
        patch.values.empty()
            ? Json{{"offset", patch.offset}, {"initial", patch.initial}, {"step", patch.step}}
            : Json{{"offset", patch.offset}, {"values", patch.values}});
  }
  return entry;
}

}  // namespace

Problem read_problem(const std::filesystem::path& path) {
  return read_document(path, [](const Json& document) {
    integer_member(document, "schema_version", 2, kProblemVersion);
    Problem problem{static_cast<int>(integer_member(document, "tile_count", 1, kChipTiles)), {}};
    std::set<std::uint32_t> numbers;
    for (const Json& phase : list_member(document, "phases")) {
      Traffic& traffic = problem.phases.emplace_back();
      traffic.phase = integer_member(phase, "phase", 0, kLargestWord);
      require(numbers.insert(traffic.phase).second, "phase {} appears twice", traffic.phase);
      const Json& transfers = list_member(phase, "transfers");
      for (std::size_t i = 0; i < transfers.size(); ++i) {
        in_context([&] { return fmt::format("phase {}, transfer {}", traffic.phase, i); },
                   [&] { read_transfer(transfers[i], problem.tiles, traffic); });
      }
      check(traffic, {problem.tiles});
    }
    return problem;
  });
}

std::vector<PhaseRows> read_rows(const std::filesystem::path& path, const Problem& problem) {
  return read_document(path, [&](const Json& document) {
    integer_member(document, "rows_version", kRowsVersion, kRowsVersion);
    const std::int64_t tiles = integer_member(document, "tile_count", 1, kChipTiles);
    require(tiles == problem.tiles, "it is for {} tiles, but the problem has {}", tiles,
            problem.tiles);
    const Json& phases = list_member(document, "phases");
    require(phases.size() == problem.phases.size(), "it has {} phases, but the problem has {}",
            phases.size(), problem.phases.size());
    std::vector<PhaseRows> rows;
    for (const Traffic& traffic : problem.phases) {
      const Json& phase = phases[rows.size()];
      require(integer_member(phase, "phase", 0, kLargestWord) == traffic.phase,
              "phase {} is missing or out of order", traffic.phase);
      const Json& entries = list_member(phase, "tiles");
      require(std::ssize(entries) == tiles, "phase {} has {} rows for {} tiles", traffic.phase,
              entries.size(), tiles);
      PhaseRows& found = rows.emplace_back();
      for (const Json& entry : entries) {
        found.push_back(in_context(
            [&] { return fmt::format("phase {}, tile {}", traffic.phase, found.size()); },
            [&] { return read_row(entry, traffic.iterations); }));
      }
    }
    return rows;
  });
}

void write_problem(const std::filesystem::path& path, const Problem& problem) {
  write_phases(
      path, fmt::format(R"("schema_version":{})", kProblemVersion), problem, "transfers",
      [&](std::size_t phase) { return problem.phases[phase].transfers.size(); },
      [&](std::size_t phase, std::size_t i) {
        return to_json(problem.phases[phase], problem.phases[phase].transfers[i]);
      });
}

void write_rows(const std::filesystem::path& path, const Problem& problem,
                const std::vector<PhaseRows>& rows) {
  write_phases(
      path, fmt::format(R"("rows_version":{})", kRowsVersion), problem, "tiles",
      [&](std::size_t phase) { return rows[phase].size(); },
      [&](std::size_t phase, std::size_t tile) { return to_json(rows[phase][tile]); });
}

}  // namespace tw::ipu
