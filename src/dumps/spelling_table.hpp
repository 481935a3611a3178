#pragma once

// The tables that map each framework's names to operators.

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dumps/spellings.hpp"

namespace opcheck {

class Binding;

/// As a row's operator: each of its names, in lower case, is an operator's.
constexpr std::string_view kSameName = "=";

std::vector<Spelling> parse_spellings(std::string_view names, std::string_view op, std::string_view arguments,
                                      bool has_adapter);

/// `arguments` holds these words, between spaces:
///
///   a              The next positional argument. Its keyword and the operator's parameter are both "a".
///   a:b            The same, for the keyword "a" and the parameter "b".
///   a:b|c          The same, but a tensor goes to the parameter "c".
///   a:_  _         An argument that cannot change the result.
///   *a             All remaining positional arguments, as a list.
///   ...            No other argument can change the result.
///   a=1  a:b=1     An attribute that has no position, and its value if the call does not give it.
///   a=<integer>    Such an attribute that the call must give. `a=<list>` is a list of integers.
///   gradients=a,b  The gradients in msProbe's backward entry, if they are not the operator's.
///   gradients=?    They are unknown, since the call's last autograd node is that of another operator.
///   outputs=fewer  It does not return the operator's later outputs.
///
/// A row with no positional argument and no adapter takes the arguments of the operator's signature.
template <class BindingType = Binding>
struct SpellingRow {
  /// `names` are between spaces. There and in `op`, # stands for each of 1, 2 and 3.
  /// `op` may be "a as b", for the operator a that is reported as b, or empty if the adapter chooses it.
  /// The adapter does what the words cannot say, after the arguments are bound.
  SpellingRow(std::string_view names, std::string_view op, std::string_view arguments = {},
              std::function<void(BindingType&)> adapt = nullptr)
      : adapter(std::move(adapt)), spellings(parse_spellings(names, op, arguments, adapter != nullptr)) {}

  std::function<void(BindingType&)> adapter;
  std::vector<Spelling> spellings;  ///< One for each name
};

template <class BindingType = Binding>
using SpellingRows = std::vector<SpellingRow<BindingType>>;

/// Rows by name. A later row overrides an earlier one.
template <class BindingType = Binding>
class SpellingTable {
 public:
  struct Entry {
    Spelling spelling;
    std::function<void(BindingType&)> adapter;

    void adapt(BindingType& binding) const {
      if (adapter) adapter(binding);
    }
  };

  SpellingTable(std::initializer_list<SpellingRows<BindingType>> families) {
    for (const SpellingRows<BindingType>& rows : families) {
      for (const SpellingRow<BindingType>& row : rows) {
        for (const Spelling& spelling : row.spellings)
          entries_.insert_or_assign(spelling.name, Entry{spelling, row.adapter});
      }
    }
  }

  /// Null if no row has this name.
  [[nodiscard]] const Entry* find(const std::string& name) const {
    const auto found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, Entry> entries_;
};

}  // namespace opcheck
