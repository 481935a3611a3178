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

void activation(Binding& b) {
  const Parameters& p = b.parameters();
  switch (p.integer("activationType")) {
    case 1: b.use("relu"); break;
    case 2:
      b.use(gelu_in_either_mode());
      if (p.has("geluMode")) b.set("approximate", std::string(p.choice("geluMode", 1) == 0 ? "tanh" : "erf"));
      break;
    case 3:
      b.use("gelu");
      b.set("approximate", std::string("quick"));
      break;
    case 4:
      b.use(p.real("scale", 1) == 1 ? "silu" : "atb_swish", "silu");
      if (p.real("scale", 1) != 1) b.set("scale", p.real("scale"));
      break;
    case 5: b.use("log"); break;
    case 6:
      b.use("atb_swiglu", "swiglu");
      b.set("dim", p.integer("dim", -1));
      break;
    case 7:
      b.use("atb_swiglu_grad");
      b.set("dim", p.integer("dim", -1));
      b.input("grad");
      break;
    case 8: b.use("sigmoid"); break;
    default: p.unsupported("activationType");
  }
  b.input("input");
  b.outputs(1);
}

/// Returns the number of outputs.
Index quantization(Binding& b, Index type) {
  const Parameters& p = b.parameters();
  b.use(type == 18 ? "atb_dequantize" : "atb_quantize");
  b.input("input");
  if (type == 19) {
    const bool asymmetric = p.flag("quantParam.asymmetric");
    b.set("scaling", std::string(asymmetric ? "asymmetric" : "symmetric"));
    return asymmetric ? 3 : 2;
  }
  if (type == 6) {
    b.set("scale", p.real("quantParam.inputScale", 1));
    b.set("offset", p.real("quantParam.inputOffset", 0));
    return 1;
  }
  if (type == 17) b.set("scaling", std::string("divide"));
  b.input("scale");
  b.optional_input("offset");
  return 1;
}

void elewise(Binding& b) {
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
  const Parameters& p = b.parameters();
  const Index type = p.integer("elewiseType");
  if (type == 6 || (type >= 17 && type <= 19)) return b.outputs(quantization(b, type));
  if (!forms.contains(type)) p.unsupported("elewiseType");
  const Form& form = forms.at(type);
  b.use(form.general ? form.function : "atb_elementwise", form.function);
  if (!form.general) b.set("function", form.function);
  if (type == 1 && b.output_count() == 0)
    nothing_to_check("a cast whose output was not saved has nothing to check");
  if (type == 2) b.set("other", p.real("mulsParam.varAttr", 0));
  b.input("input");
  if (form.binary) b.input("other");
  b.outputs(1);
}

void fill(Binding& b) {
  const Parameters& p = b.parameters();
  b.set("value", p.real("value"));
  if (!p.flag("withMask", true)) {
    b.set("size", p.integers("outDim"));
    return b.outputs(1);
  }
  b.inputs({"input", "mask"});
  b.output_in_place(0);
}

void where(Binding& b) {
  b.inputs({"condition", "input", "other"});
  b.outputs(1);
}

}  // namespace

std::vector<Operation> elementwise_operations() {
  return {
      {"Activation", activation, ""},
      {"Elewise", elewise, ""},
      {"Fill", fill, "atb_fill", "masked_fill"},
      {"Where", where, "atb_where", "where", false},
  };
}

}  // namespace opcheck::atb
