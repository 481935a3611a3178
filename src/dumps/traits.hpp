#pragma once

// All that opcheck concludes from the words in a call's name.

#include "dumps/call.hpp"

namespace opcheck {

/// The dump's name for a call, without what its spellings differ in: "aten::add_.Tensor", "Tensor.__iadd__"
/// and "Torch.add" are all "add".
std::string plain_name(const Call& call);

/// The traits of a call's operator, and those that the dump's name for it implies. A call that has no
/// operator gets those of the usual meaning of its name.
Traits traits_of(const Call& call);

inline bool has_trait(const Call& call, Traits any) { return traits_of(call).has(any); }

/// What a module or an ATB graph does in a transformer, going by the words in its name: "head", "embedding",
/// "core", "attention", "mlp", "norm", "linear" or "activation". Empty if it is none of these.
std::string transformer_part(std::string_view name, bool has_children);

/// Whether a graph of this name is a whole layer of a transformer.
bool names_transformer_layer(std::string_view name);

/// Whether this is the name of a linear layer, such as the head that gives a model's logits.
bool names_linear_layer(std::string_view name);

/// Whether a module path outside the layers of a transformer leads into its head.
bool names_part_of_head(std::string_view path);

/// Whether this is the name of the last projection of a gated MLP.
bool names_down_projection(std::string_view name);

/// Which part of text generation a graph of this name computes.
enum class GenerationPhase : unsigned char { unknown, prefill, decode };
GenerationPhase generation_phase(std::string_view name);

}  // namespace opcheck
