// Operations that move or index values, on one device or between several.

#include "base/errors.hpp"
#include "dumps/atb/binding.hpp"

namespace opcheck::atb {
namespace {

void gather(Binding& b) {
  b.set("dim", b.parameters().integer("axis", 0));
  b.set("batch_dims", b.parameters().integer("batchDims", 0));
  b.inputs({"input", "index"});
  b.outputs(1);
}

void concat(Binding& b) {
  b.set("dim", b.parameters().integer("concatDim", 0));
  b.inputs({"tensors.0", "tensors.1"});
  b.outputs(1);
}

void into_parts(Binding& b) {
  const Parameters& p = b.parameters();
  const Shape sizes = p.has("splitSizes") ? p.integers("splitSizes") : Shape();
  const Index parts = sizes.empty() ? p.integer("splitNum", 2) : std::ssize(sizes);
  b.set("dim", p.integer("splitDim", 0));
  b.set("parts", parts);
  b.set("sizes", sizes);
  b.input("input");
  b.outputs(parts);
}

/// One input, one output, and lists that have the same names in the operator.
void with_lists(Binding& b, const std::vector<std::string>& keys) {
  for (const std::string& key : keys) b.set(key, b.parameters().integers(key));
  b.input("input");
  b.outputs(1);
}

void slice(Binding& b) { with_lists(b, {"offsets", "size"}); }

void transpose(Binding& b) { with_lists(b, {"perm"}); }

void as_strided(Binding& b) { with_lists(b, {"size", "stride", "offset"}); }

void repeat(Binding& b) { with_lists(b, {"multiples"}); }

void set_value(Binding& b) {
  const Parameters& p = b.parameters();
  for (const Index stride : p.has("strides") ? p.integers("strides") : Shape()) {
    if (stride != 1) p.unsupported("strides");
  }
  b.set("starts", p.integers("starts"));
  b.set("ends", p.integers("ends"));
  b.inputs({"input", "source"});
  b.output_in_place(0);
}

void transdata(Binding& b) {
  const Parameters& p = b.parameters();
  const Index type = p.integer("transdataType");
  if (type != 1 && type != 2) p.unsupported("transdataType");
  b.use(type == 1 ? "atb_from_nz" : "atb_to_nz");
  if (type == 1) b.set("crops", p.integers("outCrops"));
  b.bind("input", b.next(Nz::kept));
  b.outputs(1, nullptr, Nz::kept);
}

void index_add(Binding& b) {
  if (b.parameters().integer("indexType") != 1) b.parameters().unsupported("indexType");
  b.set("dim", b.parameters().integer("axis", 0));
  b.inputs({"input", "index", "source", "alpha"});
  b.output_in_place(0);
}

void one_hot(Binding& b) {
  b.set("dim", b.parameters().integer("axis", 0));
  b.set("depth", b.parameters().integer("depth"));
  b.inputs({"input", "on", "off"});
  b.outputs(1);
}

void nonzero(Binding& b) {
  b.input("input");
  b.outputs(2);
}

void sort(Binding& b) {
  b.set("k", b.parameters().integer("num"));
  b.input("input");
  b.outputs(2);
}

void gating(Binding& b) {
  const Parameters& p = b.parameters();
  if (p.has("deviceExpert") && !p.integers("deviceExpert").empty()) p.unsupported("deviceExpert");
  b.set("k", p.integer("topkExpertNum", 1));
  b.set("experts", p.integer("cumSumNum", 0));
  b.inputs({"input", "index"});
  b.outputs(3);
}

void pad(Binding& b) {
  b.input("input");
  b.pass_over();
  b.input("lengths");
  b.pass_over();
  b.outputs(1);
}

void unpad(Binding& b) {
  b.inputs({"input", "padding"});
  b.pass_over();
  b.input("lengths");
  b.outputs(3);
}

/// Binds the first input of each rank.
void collective(Binding& b) {
  Index number = 0;
  for (Binding& rank : b.ranks()) b.bind(fmt::format("tensors.{}", number++), rank.next());
  b.pass_over();
}

void gather_from_ranks(Binding& b) {
  collective(b);
  b.outputs(1);
}

void reduce_over_ranks(Binding& b) {
  const Parameters& p = b.parameters();
  const std::string reduction = p.text("allReduceType", "sum");
  if (reduction != "sum" && reduction != "prod" && reduction != "max" && reduction != "min")
    p.unsupported("allReduceType");
  p.require_unset({"quantType"});
  b.set("reduction", reduction);
  gather_from_ranks(b);
}

void broadcast(Binding& b) {
  std::vector<Binding> ranks = b.ranks();
  const Index root = b.parameters().integer("rankRoot", 0);
  if (root < 0 || root >= std::ssize(ranks)) b.parameters().invalid("rankRoot", "below rankSize");
  b.bind("input", ranks[root].next());
  b.pass_over();
  b.output_in_place(0);
}

}  // namespace

std::vector<Operation> movement_operations() {
  return {
      {"Gather", gather, "atb_gather", "gather"},
      {"Concat", concat, "atb_concat", "cat"},
      {"Split", into_parts, "atb_split", "split"},
      {"Slice", slice, "atb_slice", "slice"},
      {"Transpose", transpose, "atb_transpose", "transpose"},
      {"AsStrided", as_strided, "atb_as_strided", "as_strided"},
      {"Repeat", repeat, "atb_repeat", "repeat"},
      {"SetValue", set_value, "atb_set_value"},
      {"Transdata", transdata, ""},
      {"IndexAdd", index_add, "atb_index_add", "index_add"},
      {"Onehot", one_hot, "atb_one_hot", "one_hot"},
      {"Nonzero", nonzero, "atb_nonzero", "nonzero", false},
      {"Sort", sort, "atb_sort", "sort"},
      {"Gating", gating, "atb_gating"},
      {"Pad", pad, "atb_last_tokens", "", false},
      {"Unpad", unpad, "atb_unpad", "", false},
      {"AllGather", gather_from_ranks, "atb_all_gather"},
      {"AllReduce", reduce_over_ranks, "atb_all_reduce"},
      {"Broadcast", broadcast, "atb_broadcast"},
  };
}

}  // namespace opcheck::atb
