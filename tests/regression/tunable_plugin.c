// Sound fp32 kernels, which the variable KERNELS alters between two runs. It holds words such as "lanes=8":
//   lanes=N     the number of partial sums (16)      reversed=1  sums run from the other end
//   exp=N       exp is N/10 ULP too large            softmax=N   the same for softmax
//   last=N      the same for exp's last element alone
//   absent=1    sigmoid is declined                  broken=1    sigmoid ends in an error
//   wait=N      each call takes N milliseconds       version=N   the version that it reports

#include <math.h>
#include <opcheck/plugin.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMostLanes = 64 };

static int setting(const char* name, int otherwise) {
  const char* words = getenv("KERNELS");  // NOLINT(concurrency-mt-unsafe)
  const char* found = words ? strstr(words, name) : NULL;
  return found ? (int)strtol(found + strlen(name), NULL, 10) : otherwise;
}

static double excess(const char* name) { return 1 + setting(name, 0) * 0x1p-23 / 10; }

static float sum_of(const float* terms, int64_t count) {
  const int lanes = setting("lanes=", 16);
  const int reversed = setting("reversed=", 0);
  float partial[kMostLanes] = {0};
  for (int64_t i = 0; i < count; ++i) partial[i % lanes] += terms[reversed ? count - 1 - i : i];
  for (int width = lanes / 2; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) partial[lane] += partial[lane + width];
  }
  return partial[0];
}

static void softmax(const float* x, float* y, int64_t width) {
  float largest = x[0];
  for (int64_t i = 0; i < width; ++i) largest = fmaxf(largest, x[i]);
  for (int64_t i = 0; i < width; ++i) y[i] = expf(x[i] - largest);
  const double scale = excess("softmax=") / sum_of(y, width);
  for (int64_t i = 0; i < width; ++i) y[i] = (float)(y[i] * scale);
}

static OpcheckStatus run(OpcheckCall* call) {
  const DLTensor* input = opcheck_input(call, "input");
  if (!opcheck_has_dtype(input, kDLFloat, 32)) return opcheck_decline(call, "fp32 only");
  usleep(1000 * setting("wait=", 0));
  const float* x = input->data;
  float* y = call->outputs[0].data;
  const int64_t count = opcheck_elements(input);
  const int64_t width = input->shape[input->ndim - 1];
  if (strcmp(call->op, "exp") == 0) {
    const double scale = excess("exp=");
    for (int64_t i = 0; i < count; ++i) y[i] = (float)(exp((double)x[i]) * scale);
    y[count - 1] = (float)(y[count - 1] * excess("last="));
  } else if (strcmp(call->op, "sigmoid") == 0) {
    if (setting("absent=", 0)) return opcheck_decline(call, "not built");
    if (setting("broken=", 0)) return OPCHECK_FAILED;
    for (int64_t i = 0; i < count; ++i) y[i] = 1 / (1 + expf(-x[i]));
  } else if (strcmp(call->op, "sum") == 0) {
    for (int64_t row = 0; row < count / width; ++row) y[row] = sum_of(x + row * width, width);
  } else {
    for (int64_t at = 0; at < count; at += width) softmax(x + at, y + at, width);
  }
  return OPCHECK_DONE;
}

static OpcheckStatus open_plugin(char* message) {
  snprintf(message, OPCHECK_MESSAGE_SIZE, "%d.0", setting("version=", 1));
  return OPCHECK_DONE;
}

const OpcheckPlugin* opcheck_plugin(void) {
  static const OpcheckKernel kernels[] = {
      {"exp", run}, {"sigmoid", run}, {"sum", run}, {"softmax", run}, {NULL, NULL}};
  static const OpcheckPlugin plugin = {OPCHECK_PLUGIN_HEAD, .kernels = kernels, .open = open_plugin};
  return &plugin;
}
