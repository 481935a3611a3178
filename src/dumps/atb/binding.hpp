#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dumps/atb/folder.hpp"
#include "dumps/binding.hpp"
#include "tensor/atb_file.hpp"

namespace opcheck::atb {

/// Rearranges a tensor when it is loaded, into the form that an operator takes.
using View = std::function<Tensor(const Tensor&)>;

/// Errors of the view name the source's file.
TensorSource viewed(const TensorSource& source, const View& view);

/// What to do with a tensor whose shape is that of FRACTAL_NZ storage.
enum class Nz : unsigned char { declined, unpacked, kept };

/// The binding of one operation's folder. Its inputs are taken in the order of their numbers, and the index
/// says nothing of them, so their shapes come from the files' own records.
class AtbBinding : public Binding {
 public:
  /// `parameters` are those of its op_param.json.
  AtbBinding(Folder folder, Attributes parameters, Call& to);

  /// Follows a row of the table. Unless its adapter binds the outputs, there is one.
  void bind_operation(const SpellingTable<AtbBinding>::Entry& entry);

  /// One more than the highest number, so gaps count.
  [[nodiscard]] Index input_count() const { return inputs_.empty() ? 0 : inputs_.rbegin()->first + 1; }
  [[nodiscard]] Index output_count() const { return outputs_.empty() ? 0 : outputs_.rbegin()->first + 1; }
  [[nodiscard]] Index inputs_left() const { return input_count() - next_; }
  [[nodiscard]] bool has_next() const { return inputs_.contains(next_); }
  [[nodiscard]] AtbRecord input_record(Index number) const;
  [[nodiscard]] AtbRecord output_record(Index number) const;

  TensorSource next(Nz nz = Nz::declined);
  void skip_next() { ignore(std::to_string(next_++)); }

  /// Binds the next inputs to these parameters, between spaces.
  void bind_next(std::string_view parameters, const View& view = nullptr);

  /// For an input that keeps its number when it is empty, and then has no file.
  void bind_next_if_saved(const std::string& parameter, const View& view = nullptr);

  /// Where no output at all was saved, the call has none, and can only be replayed.
  void bind_outputs(Index count, const View& view = nullptr, Nz nz = Nz::declined);

  /// For an operation that writes this input in place, and lists no output.
  void bind_output_in_place(Index number);

  /// The same operation on ranks 0, 1, ..., each at its first input. Declines unless all are in the dump.
  std::vector<AtbBinding> ranks();

 private:
  [[nodiscard]] const fs::path& file(const Files& files, std::string_view kind, Index number) const;
  [[nodiscard]] TensorSource source(const fs::path& file, Nz nz) const;

  Folder folder_;
  Files inputs_;
  Files outputs_;
  Index next_ = 0;
};

using Operations = SpellingRows<AtbBinding>;

// The families, one file each. Names lack the final "Operation".
Operations attention_operations();
Operations elementwise_operations();
Operations movement_operations();
Operations product_operations();
Operations row_operations();

/// Adapters for a row whose operation has this many outputs, or writes this input in place.
template <Index kCount>
void outputs(AtbBinding& b) {
  b.bind_outputs(kCount);
}

template <Index kNumber>
void in_place(AtbBinding& b) {
  b.bind_output_in_place(kNumber);
}

}  // namespace opcheck::atb
