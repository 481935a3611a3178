// The worker for a C plugin: `plugin-host FILE`. It stands between the protocol and opcheck/plugin.h.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>

#include "backends/worker/wire.hpp"
#include "opcheck/plugin.h"
#include "plugin_host/used_files.hpp"

namespace opcheck::worker {
namespace {

using Json = nlohmann::json;

/// With one byte more, for a plugin that fills it to the brim.
using Message = std::array<char, OPCHECK_MESSAGE_SIZE + 1>;

DLDataType dlpack_dtype(const std::string& name) {
  static const std::map<std::string, DLDataType> dtypes = {
      {"fp64", {kDLFloat, 64, 1}},
      {"fp32", {kDLFloat, 32, 1}},
      {"fp16", {kDLFloat, 16, 1}},
      {"bf16", {kDLBfloat, 16, 1}},
      {"fp8_e4m3", {OPCHECK_DL_FP8_E4M3, 8, 1}},
      {"fp8_e5m2", {OPCHECK_DL_FP8_E5M2, 8, 1}},
      {"fp8_e4m3fnuz", {OPCHECK_DL_FP8_E4M3FNUZ, 8, 1}},
      {"fp8_e5m2fnuz", {OPCHECK_DL_FP8_E5M2FNUZ, 8, 1}},
      {"fp8_e8m0", {OPCHECK_DL_FP8_E8M0, 8, 1}},
      {"fp6_e2m3", {OPCHECK_DL_FP6_E2M3, 6, 1}},
      {"fp6_e3m2", {OPCHECK_DL_FP6_E3M2, 6, 1}},
      {"fp4_e2m1", {OPCHECK_DL_FP4_E2M1, 4, 1}},
      {"int64", {kDLInt, 64, 1}},
      {"int32", {kDLInt, 32, 1}},
      {"int16", {kDLInt, 16, 1}},
      {"int8", {kDLInt, 8, 1}},
      {"int4", {kDLInt, 4, 1}},
      {"uint64", {kDLUInt, 64, 1}},
      {"uint32", {kDLUInt, 32, 1}},
      {"uint16", {kDLUInt, 16, 1}},
      {"uint8", {kDLUInt, 8, 1}},
      {"uint4", {kDLUInt, 4, 1}},
      {"bool", {OPCHECK_DL_BOOL, 8, 1}},
  };
  return dtypes.at(name);
}

/// A request as a plugin sees it, with all that its pointers lead to.
class CallStorage {
 public:
  CallStorage(const Json& request, char* memory) : memory_(memory) {
    for (const auto& [name, placement] : request.at("inputs").get_ref<const Json::object_t&>())
      input_list_.push_back(&inputs_.emplace_back(OpcheckInput{name.c_str(), tensor(placement)}));
    for (const auto& [name, content] : request.at("attributes").get_ref<const Json::object_t&>())
      attribute_list_.push_back(&attributes_.emplace_back(attribute(name, content)));
    for (const Json& placement : request.at("outputs")) outputs_.push_back(tensor(placement));
    call = {.size = sizeof(OpcheckCall),
            .op = request.at("op").get_ref<const std::string&>().c_str(),
            .inputs = input_list_.data(),
            .attributes = attribute_list_.data(),
            .outputs = outputs_.data(),
            .input_count = static_cast<std::int32_t>(input_list_.size()),
            .attribute_count = static_cast<std::int32_t>(attribute_list_.size()),
            .output_count = static_cast<std::int32_t>(outputs_.size()),
            .message = message.data()};
  }

  OpcheckCall call{};
  Message message{};

 private:
  std::int64_t* kept(const Json& integers) {
    return integers_.emplace_back(integers.get<std::vector<std::int64_t>>()).data();
  }

  DLTensor tensor(const Json& placement) {
    return {memory_ + placement.at("offset").get<std::size_t>(),
            {kDLCPU, 0},
            static_cast<int>(placement.at("shape").size()),
            dlpack_dtype(placement.at("dtype")),
            kept(placement.at("shape")),
            kept(placement.at("strides")),
            0};
  }

  OpcheckAttribute attribute(const std::string& name, const Json& content) {
    OpcheckAttribute made{name.c_str(), nullptr, nullptr, nullptr, 0, content.at("default") == true};
    const std::string kind = content.at("kind");
    const Json& value = content.at("value");
    if (kind == "text") made.text = value.get_ref<const std::string&>().c_str();
    if (kind == "text" || kind == "none") return made;
    const Json list =
        value.is_array() ? value : Json::array({kind == "bool" ? Json(value == true ? 1 : 0) : value});
    std::vector<double>& reals = reals_.emplace_back();
    for (const Json& item : list)
      reals.push_back(item.is_string() ? std::stod(item.get<std::string>()) : item.get<double>());
    made.reals = reals.data();
    made.count = static_cast<std::int32_t>(reals.size());
    if (!kind.starts_with("real")) made.integers = kept(list);
    return made;
  }

  char* memory_;
  std::deque<std::vector<std::int64_t>> integers_;
  std::deque<std::vector<double>> reals_;
  std::deque<OpcheckInput> inputs_;
  std::deque<OpcheckAttribute> attributes_;
  std::vector<const OpcheckInput*> input_list_;
  std::vector<const OpcheckAttribute*> attribute_list_;
  std::vector<DLTensor> outputs_;
};

void send(const Json& reply) {
  list_new_libraries();
  dprintf(kChannelDescriptor, "%s\n", reply.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

/// Members that the plugin's header did not have yet are zero.
OpcheckPlugin load(const char* file) {
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::runtime_error(
        std::string(dlerror())  // NOLINT(concurrency-mt-unsafe): there is one thread
            .append(". Build it with -shared -fPIC, and link the libraries that it uses"));
  }
  const auto entry = reinterpret_cast<decltype(&opcheck_plugin)>(dlsym(library, "opcheck_plugin"));
  if (entry == nullptr)
    throw std::runtime_error(
        "it has no function opcheck_plugin. Include <opcheck/plugin.h>, and define that");
  const OpcheckPlugin* given = entry();
  if (given == nullptr) throw std::runtime_error("its opcheck_plugin() returned null");
  if (given->interface_version != OPCHECK_PLUGIN_VERSION) {
    Message text{};
    std::snprintf(text.data(), text.size(),
                  "it has version %u of the plugin interface, and this opcheck has %d. Build it with this "
                  "opcheck's plugin.h, and begin its OpcheckPlugin with OPCHECK_PLUGIN_HEAD",
                  given->interface_version, OPCHECK_PLUGIN_VERSION);
    throw std::runtime_error(text.data());
  }
  OpcheckPlugin plugin{};
  std::memcpy(&plugin, given, std::min<std::size_t>(given->size, sizeof plugin));
  if (plugin.kernels == nullptr) throw std::runtime_error("its OpcheckPlugin lists no kernels");
  return plugin;
}

Json answer(const Json& request, const OpcheckKernel& kernel, char* memory) {
  CallStorage storage(request, memory);
  const OpcheckStatus status = kernel.run(&storage.call);
  const auto said = [&](const char* otherwise) {
    return storage.message[0] != '\0' ? storage.message.data() : otherwise;
  };
  if (status == OPCHECK_DECLINED) return {{"status", "declined"}, {"message", said("it declined this call")}};
  if (status != OPCHECK_DONE)
    return {
        {"status", "failed"}, {"message", said("the kernel failed, and gave no reason")}, {"restart", true}};
  Json outputs = request.at("outputs");
  while (!outputs.empty() && std::ssize(outputs) > storage.call.output_count)
    outputs.erase(outputs.size() - 1);
  return {{"status", "done"}, {"outputs", outputs}, {"implementation", said(kernel.op)}};
}

void serve(const std::map<std::string, OpcheckKernel>& kernels) {
  std::FILE* channel = fdopen(kChannelDescriptor, "r");
  char* line = nullptr;
  std::size_t capacity = 0;
  void* memory = nullptr;
  std::size_t mapped = 0;
  while (getline(&line, &capacity, channel) > 0) {
    const Json request = Json::parse(line);
    if (const std::size_t size = request.at("size"); size > mapped) {
      if (mapped > 0) munmap(memory, mapped);
      mapped = size;
      memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, kMemoryDescriptor, 0);
      if (memory == MAP_FAILED) throw std::bad_alloc();
    }
    Json reply = answer(request, kernels.at(request.at("op")), static_cast<char*>(memory));
    reply["id"] = request.at("id");
    send(reply);
  }
  std::free(line);
}

void host(const char* file) {
  OpcheckPlugin plugin{};
  std::map<std::string, OpcheckKernel> kernels;
  try {
    plugin = load(file);
    Message message{};
    if (plugin.open != nullptr && plugin.open(message.data()) != OPCHECK_DONE)
      throw std::runtime_error(message[0] != '\0' ? message.data() : "its open() failed, and gave no reason");
    Json operators = Json::array();
    for (const OpcheckKernel* kernel = plugin.kernels; kernel->op != nullptr; ++kernel) {
      if (kernel->run != nullptr && kernels.emplace(kernel->op, *kernel).second)
        operators.push_back(kernel->op);
    }
    send({{"status", "ready"},
          {"protocol", kProtocolVersion},
          {"version", message.data()},
          {"operators", operators},
          {"strided", (plugin.flags & OPCHECK_STRIDED_INPUTS) != 0}});
  } catch (const std::exception& error) {
    return send({{"status", "unavailable"}, {"message", error.what()}});
  }
  serve(kernels);
  if (plugin.close != nullptr) plugin.close();
}

}  // namespace
}  // namespace opcheck::worker

int main(int argc, char** argv) {
  using opcheck::worker::kChannelDescriptor;
  using opcheck::worker::kFileListDescriptor;
  using opcheck::worker::kMemoryDescriptor;
  if (argc != 2 || fcntl(kChannelDescriptor, F_SETFD, FD_CLOEXEC) != 0 ||
      fcntl(kMemoryDescriptor, F_SETFD, FD_CLOEXEC) != 0 ||
      fcntl(kFileListDescriptor, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("This is a part of opcheck. Run `opcheck --backend PLUGIN.so` instead.\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IONBF, 0);  // Or a crash would take the last words with it
  try {
    opcheck::worker::host(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "uncaught exception: %s\n", error.what());
    return 1;
  }
}
