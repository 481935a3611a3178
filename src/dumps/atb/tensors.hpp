#pragma once

// The tensor that a file of an operation stands for. Errors name the file, the cause and the remedy.

#include "dumps/atb/folder.hpp"
#include "tensor/atb_file.hpp"

namespace opcheck::atb {

AtbRecord read_record(const Folder& folder, const fs::path& file);

/// Follows a reference, and declines where the bytes were not saved or are out of date.
Tensor load_tensor(const Folder& folder, const fs::path& file);

/// Declines if an input that was saved only after the operation ran may have been overwritten by `output`.
void require_intact_inputs(const Folder& folder, const Tensor& output);

}  // namespace opcheck::atb
