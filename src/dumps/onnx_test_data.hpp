#pragma once

// ONNX's test data: a model.onnx beside test_data_set_N/{input,output}_N.pb.

#include "dumps/dump.hpp"

namespace opcheck {

/// Whether it is a model with test data beside it.
bool is_onnx_test_model(const std::filesystem::path& file);

/// A call for each data set, if the model is a single node.
void read_onnx_test_data(const std::filesystem::path& model, const std::string& prefix,
                         const DumpHints& hints, DumpSink& dump);

}  // namespace opcheck
