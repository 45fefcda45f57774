#include "mutators.h"

#include <onnx/onnx_pb.h>

#include <array>
#include <cstring>
#include <limits>
#include <vector>

#include "support/error.h"
#include "support/json.h"
#include "targets/ipu21/package/container.h"
#include "targets/ipu21/target/target.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace tw::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

bool one_in(int count, Rng& rng) { return rng.integer(1, count) == 1; }

template <class List>
auto& any_of(List& list, Rng& rng) {
  return list[rng.integer(0, std::ssize(list) - 1)];
}

double mutated_real(Rng& rng) {
  using Limits = std::numeric_limits<float>;
  static constexpr std::array<double, 9> kReals{
      0, -1, 0.3, 2.5, 1e-9, 1e9, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  return any_of(kReals, rng);
}

/// Changes one aligned integer in place.
template <class Integer>
void mutate_word(std::string& bytes, Rng& rng) {
  if (bytes.size() < sizeof(Integer)) return;
  char* at = &bytes[sizeof(Integer) * rng.integer(0, std::ssize(bytes) / sizeof(Integer) - 1)];
  Integer word = 0;
  std::memcpy(&word, at, sizeof word);
  word = static_cast<Integer>(mutated_number(word, rng));
  std::memcpy(at, &word, sizeof word);
}

void list_values(Json& json, std::vector<Json*>& values) {
  values.push_back(&json);
  if (!json.is_structured()) return;
  for (Json& child : json) list_values(child, values);
}

void mutate_tree(Json& document, Rng& rng) {
  std::vector<Json*> values;
  list_values(document, values);
  Json& value = *any_of(values, rng);
  if (one_in(10, rng)) {
    value = one_in(4, rng) ? Json(mutated_real(rng)) : Json(*any_of(values, rng));
  } else if (value.is_number_integer()) {
    value = mutated_number(value.get<std::int64_t>(), rng);
  } else if (value.is_string()) {
    mutate_bytes(value.get_ref<std::string&>(), rng);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (value.is_binary() && !value.get_binary().empty()) {
    any_of(value.get_binary(), rng) ^= 1 << rng.integer(0, 7);
  } else if (value.is_array() && !value.empty() && one_in(2, rng)) {
    value.insert(value.begin() + rng.integer(0, std::ssize(value)), Json(any_of(value, rng)));
  } else if (value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), rng.integer(0, std::ssize(value) - 1)));
  }
}

/// A field that is set, or one entry of a list.
struct Site {
  Message* message;
  const FieldDescriptor* field;
  int index;  // -1 unless the field is repeated.
};

void list_sites(Message& message, std::vector<Site>& sites) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      sites.push_back({&message, field, field->is_repeated() ? i : -1});
      if (field->message_type() == nullptr) continue;
      list_sites(field->is_repeated() ? *reflection.MutableRepeatedMessage(&message, field, i)
                                      : *reflection.MutableMessage(&message, field),
                 sites);
    }
  }
}

std::string text_at(const Site& site) {
  const auto& reflection = *site.message->GetReflection();
  return site.index < 0 ? reflection.GetString(*site.message, site.field)
                        : reflection.GetRepeatedString(*site.message, site.field, site.index);
}

/// Names are taken from elsewhere in the model, which rewires it.
std::string mutated_text(const Site& site, const std::vector<Site>& sites, Rng& rng) {
  std::string text = text_at(site);
  if (site.field->name() == "raw_data") {
    one_in(3, rng) ? mutate_word<std::int32_t>(text, rng) : mutate_word<std::int64_t>(text, rng);
    return text;
  }
  const Site& other = any_of(sites, rng);
  if (other.field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) return text_at(other);
  if (one_in(4, rng)) return {};
  mutate_bytes(text, rng);
  return text;
}

void mutate_site(const Site& site, const std::vector<Site>& sites, Rng& rng) {
  Message* message = site.message;
  const FieldDescriptor* field = site.field;
  const auto& reflection = *message->GetReflection();
  const bool single = site.index < 0;
  if (one_in(8, rng))
    return single ? reflection.ClearField(message, field) : reflection.RemoveLast(message, field);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      if (single) reflection.SetInt32(message, field, static_cast<int>(rng.integer(0, 12)));
      return;
    case FieldDescriptor::CPPTYPE_INT64:
      if (single)
        return reflection.SetInt64(message, field,
                                   mutated_number(reflection.GetInt64(*message, field), rng));
      if (one_in(6, rng)) return reflection.AddInt64(message, field, mutated_number(1, rng));
      return reflection.SetRepeatedInt64(
          message, field, site.index,
          mutated_number(reflection.GetRepeatedInt64(*message, field, site.index), rng));
    case FieldDescriptor::CPPTYPE_FLOAT: {
      const auto real = static_cast<float>(mutated_real(rng));
      return single ? reflection.SetFloat(message, field, real)
                    : reflection.SetRepeatedFloat(message, field, site.index, real);
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = mutated_text(site, sites, rng);
      if (single) return reflection.SetString(message, field, text);
      return one_in(6, rng) ? reflection.AddString(message, field, text)
                            : reflection.SetRepeatedString(message, field, site.index, text);
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (!single)
        reflection.AddMessage(message, field)
            ->CopyFrom(reflection.GetRepeatedMessage(*message, field, site.index));
      return;
    default: return;
  }
}

}  // namespace

void mutate_bytes(std::string& bytes, Rng& /*rng*/) {
  constexpr std::size_t kGrowth = 32;
  const std::size_t size = bytes.size();
  bytes.resize(size + kGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

std::int64_t mutated_number(std::int64_t value, Rng& rng) {
  static const std::array<std::uint64_t, 5> kAddresses{
      ipu::kSramStart, ipu::kRowsStart, ipu::kInterleavedStart, ipu::kIpu21.tensors_end(),
      ipu::kIpu21.sram_end()};
  static constexpr std::array<int, 8> kWidths{7, 15, 16, 30, 31, 32, 62, 63};
  const auto nudge = static_cast<std::uint64_t>(rng.integer(-4, 4));
  const auto bits = static_cast<std::uint64_t>(value);
  const std::array<std::uint64_t, 7> choices{
      nudge,
      bits + nudge,
      bits + 8 * nudge,
      bits ^ std::uint64_t{1} << rng.integer(0, 31),
      bits << rng.integer(1, 4),
      any_of(kAddresses, rng) + (nudge << rng.integer(2, 6)),
      (std::uint64_t{1} << any_of(kWidths, rng)) - rng.integer(0, 1)};
  return static_cast<std::int64_t>(any_of(choices, rng));
}

void mutate_json(std::string& bytes, Rng& rng) {
  Json document = parse_json(bytes);
  do mutate_tree(document, rng);
  while (one_in(3, rng));
  bytes = document.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void mutate_model(std::string& bytes, Rng& rng) {
  ::onnx::ModelProto model;
  require(model.ParseFromString(bytes), "not a model");
  do {
    std::vector<Site> sites;
    list_sites(model, sites);
    if (!sites.empty()) mutate_site(any_of(sites, rng), sites, rng);
  } while (one_in(2, rng));
  bytes = model.SerializeAsString();
}

void mutate_package(std::string& bytes, Rng& rng) {
  const ipu::Sections sections = ipu::unwrap(bytes);
  std::string tables(sections.tables);
  std::string host_program(sections.host_program);
  std::string image(sections.image);
  do {
    if (one_in(6, rng)) {
      Json document = parse_msgpack(host_program);
      mutate_tree(document, rng);
      host_program.clear();
      Json::to_msgpack(document, host_program);
    } else if (one_in(5, rng)) {
      mutate_word<std::uint32_t>(image, rng);
    } else {
      one_in(4, rng) ? mutate_word<std::uint8_t>(tables, rng)
                     : mutate_word<std::int32_t>(tables, rng);
    }
  } while (one_in(2, rng));
  bytes = ipu::wrap(tables, host_program, {{image}});
}

}  // namespace tw::fuzz
