#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dumps/atb/parameters.hpp"
#include "dumps/call.hpp"
#include "tensor/atb_file.hpp"

namespace opcheck::atb {

/// Rearranges a tensor when it is loaded, into the form that an operator takes.
using View = std::function<Tensor(const Tensor&)>;

/// Errors of the view name the source's file.
TensorSource viewed(const TensorSource& source, const View& view);

/// What to do with a tensor whose shape is that of FRACTAL_NZ storage.
enum class Nz : unsigned char { declined, unpacked, kept };

/// Fills in a Call from one operation's folder. Inputs are taken in the order of their numbers.
class Binding {
 public:
  Binding(Folder folder, Parameters parameters, Call& call);

  [[nodiscard]] const Parameters& parameters() const { return parameters_; }

  /// Reports and --op call it `known_as`, if there is such an operator.
  void use(const std::string& op, const std::string& known_as = "");
  void use(const Operator& op);
  void set(const std::string& name, Attribute value) { call_.attributes[name] = std::move(value); }
  void bind(const std::string& name, TensorSource source) { call_.inputs[name] = std::move(source); }

  /// One more than the highest number, so gaps count.
  [[nodiscard]] Index input_count() const { return inputs_.empty() ? 0 : inputs_.rbegin()->first + 1; }
  [[nodiscard]] Index output_count() const { return outputs_.empty() ? 0 : outputs_.rbegin()->first + 1; }
  [[nodiscard]] Index inputs_left() const { return input_count() - next_; }
  [[nodiscard]] bool has_next() const { return inputs_.contains(next_); }
  [[nodiscard]] AtbRecord input_record(Index number) const;
  [[nodiscard]] AtbRecord output_record(Index number) const;

  TensorSource next(Nz nz = Nz::declined);
  void pass_over() { ++next_; }
  void input(const std::string& name, const View& view = nullptr) { bind(name, viewed(next(), view)); }
  void inputs(const std::vector<std::string>& names);

  /// An input that keeps its number when it is empty, and then has no file.
  void optional_input(const std::string& name, const View& view = nullptr);

  /// Where no output at all was saved, the call has none, and can only be replayed.
  void outputs(Index count, const View& view = nullptr, Nz nz = Nz::declined);

  /// For an operation that writes this input in place, and lists no output.
  void output_in_place(Index number);

  /// The same operation on ranks 0, 1, ..., each at its first input. Declines unless all are in the dump.
  [[nodiscard]] std::vector<Binding> ranks() const;

  /// Declines if there are files that the binding had no use for, since they would change the result.
  void finish() const;

 private:
  [[nodiscard]] const fs::path& file(const Files& files, std::string_view kind, Index number) const;
  [[nodiscard]] TensorSource source(const fs::path& file, Nz nz) const;

  Folder folder_;
  Parameters parameters_;
  Call& call_;
  Files inputs_;
  Files outputs_;
  Index next_ = 0;
};

/// Sets the operator of a call, and the name that it goes by.
void name_call(Call& call, const std::string& op, const std::string& known_as);

/// How to read one of ATB's built-in operations.
struct Operation {
  std::string name;  ///< Without the final "Operation"
  void (*bind)(Binding&);
  std::string op;             ///< Its usual operator, if it has one
  std::string known_as = {};  ///< The general operator of which that is a form
  bool has_parameters = true;
};

// The families, one file each.
std::vector<Operation> attention_operations();
std::vector<Operation> elementwise_operations();
std::vector<Operation> movement_operations();
std::vector<Operation> product_operations();
std::vector<Operation> row_operations();

}  // namespace opcheck::atb
