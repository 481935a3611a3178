#pragma once

// What msProbe's backward entries hold. That of a function is what the call's last autograd node produced,
// which is the gradient of its arguments only if the call is one node.

#include "dumps/msprobe/binding.hpp"

namespace opcheck::msprobe {

/// A forward entry, as far as its backward entries need it.
struct Forward {
  const Call& call;
  const Spelling& spelling;
  bool in_place;
};

/// Each makes `call` the gradient call that `entry` records, or throws Unsupported with the reason.
void bind_function_gradients(Call& call, const Forward& forward, const Json& entry,
                             const std::filesystem::path& index);
void bind_module_gradient(Call& call, const Forward& forward, const Json& entry,
                          const std::filesystem::path& index);

/// `incoming` is the module's backward entry.
void bind_parameter_gradients(Call& call, const Forward& forward, const Json& entry, const Json& incoming,
                              const std::filesystem::path& index);

/// Gives a call for the parameters' gradients those that an earlier such call of its module recorded.
void add_earlier_gradients(Call& call, const Call& earlier);

}  // namespace opcheck::msprobe
