// Activation, Elewise, Fill and Where.

#include "base/errors.hpp"
#include "dumps/atb/binding.hpp"

namespace opcheck::atb {
namespace {

/// The general GELU. A dump does not record geluMode, whose default is the tanh form.
const Operator& gelu_in_either_mode() {
  static const Operator gelu = [] {
    Operator op = *find_operator("gelu");
    op.guesses = [](const Arguments&, bool) {
      return std::vector<Guess>{{"approximate", {std::string("tanh"), std::string("erf")}}};
    };
    return op;
  }();
  return gelu;
}

void activation(AtbBinding& b) {
  switch (b.integer("activationType")) {
    case 1: b.use("relu"); break;
    case 2:
      b.use("gelu").call.op = &gelu_in_either_mode();
      if (b.given("geluMode"))
        b.set("approximate", std::string(b.choice("geluMode", 1) == 0 ? "tanh" : "erf"));
      break;
    case 3: b.use("gelu").set("approximate", std::string("quick")); break;
    case 4:
      b.use(b.real("scale", 1) == 1 ? "silu" : "atb_swish", "silu");
      if (b.real("scale", 1) != 1) b.set("scale", b.real("scale"));
      break;
    case 5: b.use("log"); break;
    case 6: b.use("atb_swiglu", "swiglu").set("dim", b.integer("dim", -1)); break;
    case 7:
      b.use("atb_swiglu_grad").set("dim", b.integer("dim", -1));
      b.bind_next("grad");
      break;
    case 8: b.use("sigmoid"); break;
    default: b.decline_value("activationType");
  }
  b.bind_next("input");
}

/// Returns the number of outputs.
Index quantization(AtbBinding& b, Index type) {
  b.use(type == 18 ? "atb_dequantize" : "atb_quantize");
  b.bind_next("input");
  if (type == 19) {
    const bool asymmetric = b.flag("quantParam.asymmetric");
    b.set("scaling", std::string(asymmetric ? "asymmetric" : "symmetric"));
    return asymmetric ? 3 : 2;
  }
  if (type == 6) {
    b.set("scale", b.real("quantParam.inputScale", 1));
    b.set("offset", b.real("quantParam.inputOffset", 0));
    return 1;
  }
  if (type == 17) b.set("scaling", std::string("divide"));
  b.bind_next("scale");
  b.bind_next_if_saved("offset");
  return 1;
}

void elewise(AtbBinding& b) {
  struct Form {
    std::string function;
    bool binary;
    bool general;
  };
  static const std::map<Index, Form> forms = {
      {1, {"cast", false, true}},        {2, {"mul", false, true}},
      {3, {"cos", false, false}},        {4, {"sin", false, false}},
      {5, {"neg", false, false}},        {7, {"logical_not", false, false}},
      {8, {"add", true, true}},          {9, {"mul", true, true}},
      {10, {"div", true, true}},         {11, {"logical_and", true, false}},
      {12, {"logical_or", true, false}}, {13, {"lt", true, false}},
      {14, {"gt", true, false}},         {15, {"sub", true, true}},
      {16, {"eq", true, false}},         {20, {"tanh", false, true}},
  };
  const Index type = b.integer("elewiseType");
  if (type == 6 || (type >= 17 && type <= 19)) return b.bind_outputs(quantization(b, type));
  if (!forms.contains(type)) b.decline_value("elewiseType");
  const Form& form = forms.at(type);
  b.use(form.general ? form.function : "atb_elementwise", form.function);
  if (!form.general) b.set("function", form.function);
  if (type == 1 && b.output_count() == 0)
    nothing_to_check("a cast whose output was not saved has nothing to check");
  if (type == 13 || type == 14 || type == 16)
    b.call.output_form = OutputForm::given;  // Comparisons give int8
  if (type == 2) b.set("other", b.real("mulsParam.varAttr", 0));
  b.bind_next("input");
  if (form.binary) b.bind_next("other");
}

void fill(AtbBinding& b) {
  b.set("value", b.real("value"));
  if (!b.flag("withMask", true)) {
    b.set("size", b.integers("outDim"));
    b.call.output_form = OutputForm::given;  // There is no operand to take a dtype from
    return;
  }
  b.bind_next("input mask");
  b.bind_output_in_place(0);
}

}  // namespace

Operations elementwise_operations() {
  return {
      {"Activation", "", "", activation},
      {"Elewise", "", "", elewise},
      {"Fill", "atb_fill as masked_fill", "", fill},
      {"Where", "atb_where as where", "condition input other"},
  };
}

}  // namespace opcheck::atb
