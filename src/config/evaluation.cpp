#include "config/evaluation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "base/input_limits.h"
#include "base/text.h"
#include "config/expression.h"

namespace rtrain::config {
namespace {

using Kind = Tree::Kind;

constexpr int kMaxExpressionsPerValue = 10'000;

bool is_scalar(const Tree& tree) {
  return tree.kind == Kind::text || tree.kind == Kind::number || tree.kind == Kind::boolean;
}

bool has_operator(std::string_view text) { return text.find_first_of("+-*/^<>=?(") != std::string_view::npos; }

std::string known_names(std::string_view name, const std::vector<std::string>& names) {
  std::string near = suggestion(name, names);
  if (!near.empty() || names.empty()) {
    return near;
  }
  return fmt::format("; known are {}", excerpt(fmt::format("{}", fmt::join(names, ", ")), 200));
}

InputError unknown_reference(const std::string& name, const Scope& scope, const std::string& where) {
  if (name.starts_with("env:")) {
    return InputError("{}: the environment variable {} is not set", where, excerpt(name.substr(4)));
  }
  return InputError("{}: ${{{}}} is not defined under vars{}", where, excerpt(name), known_names(name, scope.names()));
}

// Works out one value, and with it the variables that it uses.
class Evaluator {
 public:
  enum class Use { text, text_with_unknown_names, expression };

  std::string fill(const Bound& scalar, const std::string& where, Use use) {
    std::string result;
    for (const Piece& piece : split_references(scalar.tree->text)) {
      if (!piece.is_reference) {
        result += piece.text;
      } else if (const std::optional<Bound> target = scalar.scope.find(piece.text, scalar.tree->origin)) {
        result += spell(piece.text, target->followed(), where, use);
      } else if (use == Use::text_with_unknown_names) {
        result += fmt::format("${{{}}}", piece.text);
      } else {
        throw unknown_reference(piece.text, scalar.scope, where);
      }
    }
    return result;
  }

  double number(const Bound& value, const std::string& where) {
    return value.tree->kind == Kind::number ? value.tree->value.as_number() : formula(value, where, {})({});
  }

  Formula formula(const Bound& value, const std::string& where, const std::vector<std::string>& variables) {
    if (value.tree->kind != Kind::text) {
      const bool split_by_yaml = value.tree->kind == Kind::map && value.tree->children.size() == 1 &&
                                 value.tree->children[0].key.find('?') != std::string::npos;
      throw InputError("{}: expected a number, found {}{}", where, value.tree->describe(),
                       split_by_yaml ? kQuotingHint : "");
    }
    const auto expression = parse(fill(value, where, Use::expression), where);
    std::vector<double> constants;
    std::vector<size_t> late;
    for (const Expression::Operand& operand : expression->operands()) {
      if (!operand.is_dim && std::ranges::count(variables, operand.name) > 0) {
        late.push_back(constants.size());
        constants.push_back(0);
      } else {
        constants.push_back(operand.is_dim ? dim(operand.name, value.scope, where)
                                           : variable(operand.name, value, where, variables));
      }
    }
    return [expression, constants, late, where](const Variables& given) {
      std::vector<double> values = constants;
      for (const size_t index : late) {
        const std::string& name = expression->operands()[index].name;
        const auto found = given.find(name);
        if (found == given.end()) {
          throw Error("{}: '{}' has no value yet", where, name);
        }
        values[index] = found->second;
      }
      return expression->evaluate(values);
    };
  }

 private:
  std::shared_ptr<const Expression> parse(const std::string& text, const std::string& where) {
    if (++expressions_ > kMaxExpressionsPerValue) {
      throw InputError("{}: one value takes more than {} expressions to compute", where, kMaxExpressionsPerValue);
    }
    return std::make_shared<const Expression>(text, where);
  }

  // What ${name} becomes inside a longer string.
  std::string spell(const std::string& name, const Bound& target, const std::string& where, Use use) {
    if (!is_scalar(*target.tree)) {
      throw InputError("{}: ${{{}}} is {}, so it cannot be part of a longer string", where, excerpt(name),
                       target.tree->describe());
    }
    std::string text = fill(target, where, use);
    if (has_operator(text) && target.tree->kind == Kind::text) {
      text = computed(name, target, text).value_or(text);
    }
    return use == Use::expression && has_operator(text) ? fmt::format("({})", text) : text;
  }

  // A variable such as 4 * width is spelt as its value, but 2024-01-05, data/train and width-${width} stay text.
  std::optional<std::string> computed(const std::string& name, const Bound& target, const std::string& text) {
    const bool joins_parts = text.find('-') != std::string::npos || target.tree->text.find("${") != std::string::npos;
    if (joins_parts && text.find_first_of(" (*^") == std::string::npos) {
      return std::nullopt;
    }
    try {
      if (parse(text, name)->operands().empty() && text.find('(') == std::string::npos) {
        return std::nullopt;
      }
      return fmt::format("{}", named_number(name, target));
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  static double dim(const std::string& key, const Scope& scope, const std::string& where) {
    if (!scope.globals->dim_of) {
      throw InputError("{}: dim({}) cannot be used here, before the datasets are open", where, excerpt(key));
    }
    if (const std::optional<int64_t> size = scope.globals->dim_of(key)) {
      return static_cast<double>(*size);
    }
    throw InputError("{0}: dim({1}): there is no data key '{1}' with a known dimension", where, excerpt(key));
  }

  double variable(const std::string& name, const Bound& user, const std::string& where,
                  const std::vector<std::string>& variables) {
    if (const std::optional<Bound> target = user.scope.find(name, user.tree->origin)) {
      return named_number(name, target->followed());
    }
    std::vector<std::string> names = user.scope.names();
    names.insert(names.begin(), variables.begin(), variables.end());
    throw InputError("{}: expected a number, but '{}' is not defined under vars{}", where, excerpt(name),
                     known_names(name, names));
  }

  double named_number(const std::string& name, const Bound& target) {
    if (target.tree->kind == Kind::boolean) {
      return target.tree->value.as_bool() ? 1 : 0;
    }
    const std::string where = target.tree->origin.where(target.scope.inside_var ? "vars." + name : name);
    if (std::ranges::count(open_trees_, target.tree.get()) > 0) {
      throw InputError("{}: variables refer to each other in a cycle: {} -> {}", where, fmt::join(open_names_, " -> "),
                       name);
    }
    if (std::ssize(open_trees_) >= limits::kNesting) {
      throw InputError("{}: variables refer to each other more than {} deep", where, limits::kNesting);
    }
    open_trees_.push_back(target.tree.get());
    open_names_.push_back(name);
    const auto close = [](Evaluator* evaluator) {
      evaluator->open_trees_.pop_back();
      evaluator->open_names_.pop_back();
    };
    const std::unique_ptr<Evaluator, decltype(close)> closer(this, close);
    return number(target, where);
  }

  std::vector<const Tree*> open_trees_;
  std::vector<std::string> open_names_;
  int expressions_ = 0;
};

// In ${corpus}/train.zip it is the variable that holds the relative path, but not in ${language}.txt.
Path base_folder(const Bound& scalar) {
  const std::vector<Piece> pieces = split_references(scalar.tree->text);
  if (!pieces.empty() && pieces[0].is_reference) {
    if (const std::optional<Bound> found = scalar.scope.find(pieces[0].text, scalar.tree->origin)) {
      const Bound target = found->followed();
      const bool is_folder =
          target.tree->text.find('/') != std::string::npos || (pieces.size() > 1 && pieces[1].text.starts_with('/'));
      if (is_folder && target.tree->kind == Kind::text) {
        return base_folder(target);
      }
    }
  }
  return scalar.tree->origin.source->folder;
}

}  // namespace

std::string evaluate_text(const Bound& scalar, const std::string& where, UnknownNames unknown) {
  if (!is_scalar(*scalar.tree)) {
    throw InputError("{}: expected a string, found {}", where, scalar.tree->describe());
  }
  using Use = Evaluator::Use;
  return Evaluator().fill(scalar, where, unknown == UnknownNames::keep ? Use::text_with_unknown_names : Use::text);
}

Path evaluate_path(const Bound& scalar, const std::string& where) {
  const std::string text = is_scalar(*scalar.tree) ? evaluate_text(scalar, where) : "";
  if (text.empty() || text.find('\0') != std::string::npos) {
    throw InputError("{}: expected a path, found {}", where, scalar.tree->describe());
  }
  return base_folder(scalar) / text;
}

double evaluate_number(const Bound& value, const std::string& where) { return Evaluator().number(value, where); }

Formula compile_formula(const Bound& value, const std::string& where, const std::vector<std::string>& variables) {
  if (value.tree->kind == Kind::number) {
    return [constant = value.tree->value.as_number()](const Variables&) { return constant; };
  }
  return Evaluator().formula(value, where, variables);
}

}  // namespace rtrain::config
