// The interface of a plugin: a shared library whose kernels opcheck runs and judges. See docs/plugins.md.
// It is C99 and C++, and needs nothing to be linked.
//
// Within one version, structs only grow at their ends and enums only gain values, so a plugin that was built
// with an older header goes on working.

#ifndef OPCHECK_PLUGIN_H
#define OPCHECK_PLUGIN_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPCHECK_PLUGIN_VERSION 1
#define OPCHECK_MESSAGE_SIZE 1024

/// DLPack's own codes for these dtypes, which its older headers do not name. An element of 4 or 6 bits, int4
/// included, lies in the low bits of a byte of its own: what DLPack calls a padded sub-byte type.
enum {
  OPCHECK_DL_BOOL = 6,
  OPCHECK_DL_FP8_E4M3 = 10,
  OPCHECK_DL_FP8_E4M3FNUZ = 11,
  OPCHECK_DL_FP8_E5M2 = 12,
  OPCHECK_DL_FP8_E5M2FNUZ = 13,
  OPCHECK_DL_FP8_E8M0 = 14,
  OPCHECK_DL_FP6_E2M3 = 15,
  OPCHECK_DL_FP6_E3M2 = 16,
  OPCHECK_DL_FP4_E2M1 = 17,
};

typedef enum {
  OPCHECK_DONE = 0,      ///< The outputs are written, and the device has finished
  OPCHECK_DECLINED = 1,  ///< There is no kernel for this dtype, shape or attribute: a `skip`
  OPCHECK_FAILED = 2,    ///< An `error`. The plugin is loaded afresh for the next call
} OpcheckStatus;

/// An argument that is a tensor. The items of a list are named "tensors.0", "tensors.1" and so on.
typedef struct {
  const char* name;
  DLTensor tensor;  ///< In host memory, with strides, and a byte_offset of 0. It must not be changed
} OpcheckInput;

/// Any other argument. One number is a list of one, and a flag is 0 or 1. None has no numbers and no text.
typedef struct {
  const char* name;
  const char* text;         ///< Null unless it is text
  const int64_t* integers;  ///< Null unless it is flags or integers
  const double* reals;      ///< Null unless it is numbers of any kind
  int32_t count;            ///< Of the numbers
  int32_t is_default;
} OpcheckAttribute;

/// Valid until the kernel returns.
typedef struct {
  size_t size;  ///< Of this struct in the opcheck that calls, which tells what later members it has
  const char* op;
  const OpcheckInput* const* inputs;
  const OpcheckAttribute* const* attributes;  ///< Defaults included
  const DLTensor* outputs;                    ///< Allocated, row-major, and full of poison
  int32_t input_count;
  int32_t attribute_count;
  int32_t output_count;  ///< A kernel that gives only the first results lowers this
  char* message;         ///< OPCHECK_MESSAGE_SIZE bytes: why it declined or failed, or else the kernel's name
} OpcheckCall;

typedef struct {
  const char* op;  ///< As `opcheck ops` lists it
  OpcheckStatus (*run)(OpcheckCall* call);
} OpcheckKernel;

/// Without this flag, every input is made row-major.
#define OPCHECK_STRIDED_INPUTS 1U

/// Begin it with OPCHECK_PLUGIN_HEAD. The members after `kernels` may be zero.
typedef struct {
  uint32_t interface_version;
  uint32_t size;
  const OpcheckKernel* kernels;  ///< Up to one whose `op` is null

  /// Called once, before any kernel. It writes its version or device to `message`, or why it cannot run.
  OpcheckStatus (*open)(char* message);
  void (*close)(void);
  uint64_t flags;
} OpcheckPlugin;

#define OPCHECK_PLUGIN_HEAD .interface_version = OPCHECK_PLUGIN_VERSION, .size = sizeof(OpcheckPlugin)

/// The one function that a plugin defines. All calls come from one thread.
__attribute__((visibility("default"))) const OpcheckPlugin* opcheck_plugin(void);

/// Null if the call has no such tensor.
static inline const DLTensor* opcheck_input(const OpcheckCall* call, const char* name) {
  for (int32_t i = 0; i < call->input_count; ++i) {
    if (strcmp(call->inputs[i]->name, name) == 0) return &call->inputs[i]->tensor;
  }
  return NULL;
}

/// Null if the call has no such attribute.
static inline const OpcheckAttribute* opcheck_attribute(const OpcheckCall* call, const char* name) {
  for (int32_t i = 0; i < call->attribute_count; ++i) {
    if (strcmp(call->attributes[i]->name, name) == 0) return call->attributes[i];
  }
  return NULL;
}

// An attribute's one value, or `otherwise` if it is None or of another kind.
static inline int64_t opcheck_integer(const OpcheckCall* call, const char* name, int64_t otherwise) {
  const OpcheckAttribute* found = opcheck_attribute(call, name);
  return found && found->integers && found->count == 1 ? found->integers[0] : otherwise;
}

static inline double opcheck_real(const OpcheckCall* call, const char* name, double otherwise) {
  const OpcheckAttribute* found = opcheck_attribute(call, name);
  return found && found->reals && found->count == 1 ? found->reals[0] : otherwise;
}

static inline const char* opcheck_text(const OpcheckCall* call, const char* name, const char* otherwise) {
  const OpcheckAttribute* found = opcheck_attribute(call, name);
  return found && found->text ? found->text : otherwise;
}

/// Whether there is a tensor, and it has this dtype, such as kDLFloat and 32.
static inline int opcheck_has_dtype(const DLTensor* tensor, int code, int bits) {
  return tensor && tensor->dtype.code == code && tensor->dtype.bits == bits;
}

static inline int64_t opcheck_elements(const DLTensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; ++axis) count *= tensor->shape[axis];
  return count;
}

/// For `return opcheck_decline(call, "fp32 only");`
static inline OpcheckStatus opcheck_decline(OpcheckCall* call, const char* reason) {
  snprintf(call->message, OPCHECK_MESSAGE_SIZE, "%s", reason);
  return OPCHECK_DECLINED;
}

#ifdef __cplusplus
}
#endif

#endif
