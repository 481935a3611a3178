// LSTM, GRU and RNN.

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/onnx/adapters.hpp"

namespace opcheck::onnx {
namespace {

/// Whether each direction has these activations, between commas.
bool has_activations(Binding& b, const std::string& one_direction) {
  const std::string given = lowercase(b.text("activations", one_direction));
  return given == one_direction || given == one_direction + "," + one_direction;
}

Adapter with_cell(const std::string& cell, const std::string& activations) {
  return [=](Binding& b) {
    b.ignore("hidden_size");
    b.ignore("output_sequence");
    b.require_unset("input_forget");
    if (b.has_input(7)) decline("peepholes are not supported");
    const bool is_usual = has_activations(b, activations);
    if (!is_usual && (cell != "tanh" || !has_activations(b, "relu"))) b.decline_value("activations");
    b.set("cell", is_usual ? cell : "relu");
    if (!is_usual) b.call.op_name = "rnn_relu";
  };
}

}  // namespace

SpellingRows<> recurrent_nodes() {
  const std::string shared =
      "direction='forward' layout=0 input weight recurrence bias sequence_lens initial_h";
  return {
      {"LSTM", "onnx_recurrent as lstm", shared + " initial_c", with_cell("lstm", "sigmoid,tanh,tanh")},
      {"GRU", "onnx_recurrent as gru", shared + " linear_before_reset=0", with_cell("gru", "sigmoid,tanh")},
      {"RNN", "onnx_recurrent as rnn_tanh", shared, with_cell("tanh", "tanh")},
  };
}

}  // namespace opcheck::onnx
