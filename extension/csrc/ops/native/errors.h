// Gives an error its type back, after torch's C interface has reduced it to text.
#pragma once

#include <opforge/kernel.h>

#include <csignal>
#include <string>
#include <string_view>

namespace normkernels {

// An error that passed through Python reads "Type: message", and may end with a traceback.
[[noreturn]] inline void throw_again(const std::string& text) {
  // Python looks for Ctrl-C as it makes that text, and then only mentions it there.
  if (text.find("DUE TO EXCEPTION: KeyboardInterrupt") != text.npos) std::raise(SIGINT);
  constexpr std::string_view kSuffix = "Error: ";
  const size_t start = text.find(' ') + 1;
  if (start >= kSuffix.size() && text.find(kSuffix) == start - kSuffix.size()) {
    const size_t name = text.rfind('.', start - 1) + 1;  // as in torch.OutOfMemoryError
    opforge::throw_error(text.substr(name, start - 2 - name),
                         text.substr(start, text.find("\n\nAt:\n") - start));
  }
  opforge::throw_error(text.find(" out of memory") == text.npos ? "Error" : "OutOfMemoryError",
                       text);
}

// For a body that calls an operator through the dispatcher.
template <typename Body>
auto keeping_errors(Body body) {
  try {
    return body();
  } catch (const std::runtime_error& error) {
    throw_again(error.what());
  }
}

}  // namespace normkernels
