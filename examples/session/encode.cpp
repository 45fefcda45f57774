// Runs a text encoder such as MiniLM on one sentence, and prints its first token's embedding.
//
//   encode model.onnx cpu 101 7592 2088 102

#include <tilewright/session.h>

#include <iostream>

namespace {

void encode(const std::string& model, tw::Target target, const std::vector<std::int64_t>& tokens) {
  tw::Session session(model, {.target = target});

  const std::vector<std::int64_t> ones(tokens.size(), 1);
  const std::vector<std::int64_t> zeros(tokens.size(), 0);
  const std::vector<std::int64_t> shape{1, std::ssize(tokens)};
  std::vector<tw::InputView> inputs{{"input_ids", tokens, shape}, {"attention_mask", ones, shape}};
  for (const tw::TensorInfo& input : session.inputs()) {
    if (input.name == "token_type_ids") inputs.emplace_back(input.name, zeros, shape);
  }

  const tw::OutputArray states = session.run(inputs).front();
  for (const float value : states.values<float>().first(states.shape.back()))
    std::cout << value << '\n';
  if (target == tw::Target::kIpu21) std::cerr << session.cycles() << " modelled cycles\n";
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  if (argc < 4 || (words[2] != "cpu" && words[2] != "ipu21")) {
    std::cerr << "usage: encode MODEL cpu|ipu21 TOKEN...\n";
    return 2;
  }
  try {
    std::vector<std::int64_t> tokens;
    for (int i = 3; i < argc; ++i) tokens.push_back(std::stoll(words[i]));
    encode(words[1], words[2] == "cpu" ? tw::Target::kCpu : tw::Target::kIpu21, tokens);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
