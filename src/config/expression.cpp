#include "config/expression.h"

#include <fmt/ranges.h>
#include <muParser.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <stdexcept>

#include "base/error.h"
#include "base/text.h"
#include "config/tree.h"

namespace rtrain::config {
namespace {

constexpr std::string_view kSpaces = " \t\n";
constexpr std::array<std::string_view, 16> kSymbols{"<=", ">=", "==", "!=", "<", ">", "+", "-",
                                                    "*",  "/",  "^",  "?",  ":", "(", ")", ","};
constexpr std::array<std::string_view, 11> kFunctions{"min", "max", "floor", "ceil", "round",           "sqrt",
                                                      "exp", "log", "cos",   "dim",  "piecewise_linear"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c & 0x80) != 0; }

// The end of the digits from `at` on. An underscore may stand between two of them.
size_t skip_digits(std::string_view text, size_t at) {
  while (at < text.size() && is_digit(text[at])) {
    const bool grouped = at + 2 < text.size() && text[at + 1] == '_' && is_digit(text[at + 2]);
    at += grouped ? 2 : 1;
  }
  return at;
}

std::string_view stripped(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

// Constant before the first point and after the last.
double piecewise_linear(const double* arguments, int count) {
  if (count < 3 || count % 2 == 0) {
    throw mu::ParserError(mu::ecTOO_FEW_PARAMS, 0, "piecewise_linear");
  }
  for (int i = 3; i < count; i += 2) {
    if (arguments[i] < arguments[i - 2]) {
      throw std::domain_error(fmt::format("the points of piecewise_linear must be in order, but {} follows {}",
                                          arguments[i], arguments[i - 2]));
    }
  }
  const double x = arguments[0];
  if (x < arguments[1]) {
    return arguments[2];
  }
  for (int i = 3; i < count; i += 2) {
    if (x < arguments[i]) {
      return std::lerp(arguments[i - 1], arguments[i + 1], (x - arguments[i - 2]) / (arguments[i] - arguments[i - 2]));
    }
  }
  return arguments[count - 1];
}

// min and max are the library's own.
void define_functions(mu::Parser& parser) {
  const auto define = [&](const char* name, double (*function)(double)) { parser.DefineFun(name, function); };
  define("floor", [](double x) { return std::floor(x); });
  define("ceil", [](double x) { return std::ceil(x); });
  define("round", [](double x) { return std::nearbyint(x); });
  define("sqrt", [](double x) { return std::sqrt(x); });
  define("exp", [](double x) { return std::exp(x); });
  define("log", [](double x) { return std::log(x); });
  define("cos", [](double x) { return std::cos(x); });
  parser.DefineFun("piecewise_linear", piecewise_linear);
}

// The library's messages quote the translated text, which the user has never seen.
std::string explain(const mu::ParserError& error) {
  switch (error.GetCode()) {
    case mu::ecTOO_FEW_PARAMS:
    case mu::ecTOO_MANY_PARAMS:
      return error.GetToken() == "piecewise_linear"
                 ? "piecewise_linear takes x and then pairs of numbers"
                 : fmt::format("{} has the wrong number of arguments", error.GetToken());
    case mu::ecMISSING_PARENS:
      return fmt::format("a bracket is not closed{}", kQuotingHint);
    case mu::ecEMPTY_EXPRESSION:
    case mu::ecUNEXPECTED_EOF:
      return "it ends too early";
    case mu::ecMISSING_ELSE_CLAUSE:
    case mu::ecMISPLACED_COLON:
      return "a choice is written 'c ? a : b'";
    case mu::ecEXPRESSION_TOO_LONG:
      return "it is too long";
    default:
      return "it is neither a number nor a well-formed expression";
  }
}

}  // namespace

size_t number_length(std::string_view text) {
  size_t end = skip_digits(text, 0);
  if (end < text.size() && text[end] == '.') {
    end = skip_digits(text, end + 1);
  }
  if (end == 0 || text.substr(0, end) == ".") {
    return 0;
  }
  if (end < text.size() && (text[end] == 'e' || text[end] == 'E')) {
    const bool has_sign = end + 1 < text.size() && (text[end + 1] == '+' || text[end + 1] == '-');
    const size_t exponent = end + (has_sign ? 2 : 1);
    if (const size_t exponent_end = skip_digits(text, exponent); exponent_end > exponent) {
      return exponent_end;
    }
  }
  return end;
}

struct Expression::Machine {
  std::mutex mutex;
  mu::Parser parser;
  std::vector<double> slots;
};

Expression::Expression(std::string_view text, std::string where)
    : text_(excerpt(text, 100)), where_(std::move(where)), machine_(std::make_unique<Machine>()) {
  mu::Parser& parser = machine_->parser;
  try {
    const std::string translated = translate(text);
    // The optimizer reorders operations, which can turn a whole number into almost one.
    parser.EnableOptimizer(false);
    define_functions(parser);
    machine_->slots.resize(operands_.size());
    for (size_t i = 0; i < operands_.size(); ++i) {
      parser.DefineVar(slot_of(operands_[i]), &machine_->slots[i]);
    }
    parser.SetExpr(translated);
    parser.Eval();
  } catch (const mu::ParserError& error) {
    fail(explain(error));
  } catch (const std::domain_error&) {  // NOLINT(bugprone-empty-catch): this run only parses; its values are made up.
  }
  if (parser.GetNumResults() > 1) {
    fail("a comma stands outside a function's brackets; numbers are written like 0.5 and 400_000");
  }
}

Expression::~Expression() = default;

double Expression::evaluate(std::span<const double> values) const {
  const std::scoped_lock lock(machine_->mutex);
  std::ranges::copy(values, machine_->slots.begin());
  try {
    const double result = machine_->parser.Eval();
    if (!std::isfinite(result)) {
      fail(fmt::format("the result is {}", result));
    }
    return result;
  } catch (const mu::ParserError& error) {
    fail(explain(error));
  } catch (const std::domain_error& error) {
    fail(error.what());
  }
}

// The library knows more than is documented (assignment, for one), so it gets only tokens that were recognised here.
std::string Expression::translate(std::string_view text) {
  std::string translated;
  for (std::string_view rest = stripped(text, kSpaces); !rest.empty(); rest = stripped(rest, kSpaces)) {
    if (std::ssize(translated) > mu::MaxLenExpression) {
      throw mu::ParserError(mu::ecEXPRESSION_TOO_LONG);
    }
    const auto* symbol = std::ranges::find_if(kSymbols, [&](std::string_view s) { return rest.starts_with(s); });
    if (const size_t length = number_length(rest); length > 0) {
      std::ranges::remove_copy(rest.substr(0, length), std::back_inserter(translated), '_');
      translated += ' ';
      rest.remove_prefix(length);
    } else if (is_letter(rest.front())) {
      translated += take_word(rest);
    } else if (rest.starts_with("**")) {
      fail("a power is written with '^'");
    } else if (rest.starts_with("//")) {
      fail("a division that rounds down is written floor(a / b)");
    } else if (symbol != kSymbols.end()) {
      translated += *symbol;
      rest.remove_prefix(symbol->size());
    } else {
      fail(fmt::format("'{}' is not an operator; there are + - * / ^ < <= > >= == != and c ? a : b",
                       excerpt(rest.substr(0, 1))));
    }
  }
  return translated;
}

std::string Expression::take_word(std::string_view& rest) {
  const auto in_word = [](char c) { return is_letter(c) || is_digit(c) || c == '.'; };
  std::string word(rest.begin(), std::ranges::find_if_not(rest, in_word));
  rest = stripped(rest.substr(word.size()), kSpaces);
  if (!rest.starts_with('(')) {
    return slot_of({word}) + ' ';
  }
  if (std::ranges::find(kFunctions, word) == kFunctions.end()) {
    fail(fmt::format("unknown function '{}'; there are {}", excerpt(word), fmt::join(kFunctions, ", ")));
  }
  if (word != "dim") {
    return word;
  }
  const size_t close = rest.find(')');
  if (close == std::string_view::npos) {
    throw mu::ParserError(mu::ecMISSING_PARENS);
  }
  const std::string key(stripped(rest.substr(1, close - 1), " '\""));
  rest.remove_prefix(close + 1);
  return slot_of({key, true}) + ' ';
}

std::string Expression::slot_of(const Operand& operand) {
  const size_t index = std::ranges::find(operands_, operand) - operands_.begin();
  if (index == operands_.size()) {
    operands_.push_back(operand);
  }
  return fmt::format("v{}", index);
}

void Expression::fail(std::string_view reason) const {
  throw InputError("{}: cannot compute '{}': {}", where_, text_, reason);
}

}  // namespace rtrain::config
