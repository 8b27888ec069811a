#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rtrain::config {

// The length of the unsigned number that `text` starts with, such as 1e-3 or 400_000; 0 if there is none.
size_t number_length(std::string_view text);

// Arithmetic on named numbers, parsed once. Its errors are InputErrors that start with `where`.
class Expression {
 public:
  struct Operand {
    std::string name;
    // Written as dim(NAME).
    bool is_dim = false;

    bool operator==(const Operand&) const = default;
  };

  Expression(std::string_view text, std::string where);
  Expression(const Expression&) = delete;
  Expression& operator=(const Expression&) = delete;
  ~Expression();

  const std::vector<Operand>& operands() const { return operands_; }

  // Takes a value for each operand, and refuses a result that is not finite. Safe across threads.
  double evaluate(std::span<const double> values) const;

 private:
  struct Machine;

  std::string translate(std::string_view text);
  std::string take_word(std::string_view& rest);
  std::string slot_of(const Operand& operand);
  [[noreturn]] void fail(std::string_view reason) const;

  std::string text_;
  std::string where_;
  std::vector<Operand> operands_;
  std::unique_ptr<Machine> machine_;
};

}  // namespace rtrain::config
