// GELU, softmax and matmul in fp32, on the first OpenCL device. docs/plugins.md explains the interface.
//
//   cc -shared -fPIC -I include examples/opencl/plugin.c -lOpenCL -o opencl_plugin.so
//   opcheck --input cases/demo --backend ./opencl_plugin.so

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <opcheck/plugin.h>

// Each kernel takes its inputs, its output, and then sizes.
static const char* source =
    "kernel void gelu_erf(global const float* x, global float* y) {\n"
    "  size_t i = get_global_id(0);\n"
    "  float weight = 0.5f * erfc(-x[i] * M_SQRT1_2_F);\n"
    "  y[i] = weight == 0 ? 0 : x[i] * weight;\n"
    "}\n"
    "kernel void gelu_tanh(global const float* x, global float* y) {\n"
    "  size_t i = get_global_id(0);\n"
    "  float weight = 1 / (1 + exp(-1.5957691216f * x[i] * (1 + 0.044715f * x[i] * x[i])));\n"
    "  y[i] = weight == 0 ? 0 : x[i] * weight;\n"
    "}\n"
    "kernel void softmax(global const float* x, global float* y, long length, long step) {\n"
    "  long first = get_global_id(1) * length * step + get_global_id(0), end = first + length * step;\n"
    "  float peak = -INFINITY, total = 0;\n"
    "  for (long i = first; i < end; i += step) peak = fmax(peak, x[i]);\n"
    "  for (long i = first; i < end; i += step) total += y[i] = exp(x[i] - peak);\n"
    "  for (long i = first; i < end; i += step) y[i] /= total;\n"
    "}\n"
    "kernel void matmul(global const float* a, global const float* b, global float* c, long depth,\n"
    "                   long rows_per_b) {\n"
    "  long column = get_global_id(0), columns = get_global_size(0), row = get_global_id(1);\n"
    "  b += row / rows_per_b * depth * columns;\n"
    "  float total = 0;\n"
    "  for (long k = 0; k < depth; ++k) total = fma(a[row * depth + k], b[k * columns + column], total);\n"
    "  c[row * columns + column] = total;\n"
    "}\n";

static cl_context context;
static cl_command_queue queue;
static cl_program program;

static OpcheckStatus open_device(char* message) {
  enum { kMostPlatforms = 16 };
  cl_platform_id platforms[kMostPlatforms];
  cl_uint count = 0;
  cl_device_id device = NULL;
  clGetPlatformIDs(kMostPlatforms, platforms, &count);
  for (cl_uint i = 0; i < count && i < kMostPlatforms && !device; ++i)
    clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  if (!device) {
    snprintf(message, OPCHECK_MESSAGE_SIZE, "there is no OpenCL device. Install a driver, such as PoCL");
    return OPCHECK_FAILED;
  }
  cl_int error = CL_SUCCESS;
  context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
  if (!error) queue = clCreateCommandQueue(context, device, 0, &error);
  if (!error) program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
  if (!error) error = clBuildProgram(program, 1, &device, "", NULL, NULL);
  if (error) {
    snprintf(message, OPCHECK_MESSAGE_SIZE, "OpenCL error %d while building the kernels", error);
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, OPCHECK_MESSAGE_SIZE, message, NULL);
    return OPCHECK_FAILED;
  }
  clGetDeviceInfo(device, CL_DEVICE_NAME, OPCHECK_MESSAGE_SIZE, message, NULL);
  return OPCHECK_DONE;
}

static void close_device(void) {
  clReleaseProgram(program);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
}

typedef struct {
  const char* kernel;
  size_t grid[2];
  const DLTensor* tensors[3];  // The output last
  int tensor_count;
  cl_long sizes[2];
  int size_count;
} Launch;

static size_t bytes_of(const DLTensor* tensor) { return (size_t)opcheck_elements(tensor) * sizeof(float); }

static OpcheckStatus run(OpcheckCall* call, Launch launch) {
  for (int i = 0; i < launch.tensor_count; ++i) {
    if (!opcheck_has_dtype(launch.tensors[i], kDLFloat, 32)) return opcheck_decline(call, "fp32 only");
    if (bytes_of(launch.tensors[i]) == 0) return opcheck_decline(call, "OpenCL has no empty buffers");
  }
  const int last = launch.tensor_count - 1;
  cl_mem buffers[3] = {NULL};
  cl_int error = CL_SUCCESS;
  cl_kernel kernel = clCreateKernel(program, launch.kernel, &error);
  // Over opcheck's own memory, so that its poison reaches the device, and its guards work on a CPU.
  for (int i = 0; i <= last && !error; ++i) {
    const DLTensor* tensor = launch.tensors[i];
    buffers[i] = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, bytes_of(tensor), tensor->data, &error);
    if (!error) error = clSetKernelArg(kernel, i, sizeof(cl_mem), (const void*)&buffers[i]);
  }
  for (int i = 0; i < launch.size_count && !error; ++i)
    error = clSetKernelArg(kernel, launch.tensor_count + i, sizeof(cl_long), &launch.sizes[i]);
  if (!error) error = clEnqueueNDRangeKernel(queue, kernel, 2, NULL, launch.grid, NULL, 0, NULL, NULL);
  if (!error) {
    const DLTensor* output = launch.tensors[last];
    clFinish(queue);
    error =
        clEnqueueReadBuffer(queue, buffers[last], CL_TRUE, 0, bytes_of(output), output->data, 0, NULL, NULL);
  }
  for (int i = 0; i <= last && buffers[i]; ++i) clReleaseMemObject(buffers[i]);
  if (kernel) clReleaseKernel(kernel);
  snprintf(call->message, OPCHECK_MESSAGE_SIZE, error ? "%s: OpenCL error %d" : "%s", launch.kernel, error);
  return error ? OPCHECK_FAILED : OPCHECK_DONE;
}

/// The product of the extents from axis `first` up to `end`.
static int64_t extent_of(const DLTensor* tensor, int64_t first, int64_t end) {
  int64_t product = 1;
  for (int64_t axis = first; axis < end; ++axis) product *= tensor->shape[axis];
  return product;
}

static OpcheckStatus gelu(OpcheckCall* call) {
  const DLTensor* x = opcheck_input(call, "input");
  const char* form = opcheck_text(call, "approximate", "erf");
  const int is_tanh = strcmp(form, "tanh") == 0;
  if (!is_tanh && strcmp(form, "erf") != 0) return opcheck_decline(call, "only the erf and tanh forms");
  return run(call, (Launch){.kernel = is_tanh ? "gelu_tanh" : "gelu_erf",
                            .grid = {opcheck_elements(x), 1},
                            .tensors = {x, call->outputs},
                            .tensor_count = 2});
}

static OpcheckStatus softmax(OpcheckCall* call) {
  const DLTensor* x = opcheck_input(call, "input");
  int64_t axis = opcheck_integer(call, "dim", x->ndim);
  if (axis < 0) axis += x->ndim;
  if (axis < 0 || axis >= x->ndim) return opcheck_decline(call, "it needs an axis");
  const int64_t step = extent_of(x, axis + 1, x->ndim);
  return run(call, (Launch){.kernel = "softmax",
                            .grid = {step, extent_of(x, 0, axis)},
                            .tensors = {x, call->outputs},
                            .tensor_count = 2,
                            .sizes = {x->shape[axis], step},
                            .size_count = 2});
}

static OpcheckStatus matmul(OpcheckCall* call) {
  const DLTensor* a = opcheck_input(call, "input");
  const DLTensor* b = opcheck_input(call, "other");
  if (a->ndim < 2 || b->ndim < 2) return opcheck_decline(call, "no vectors");
  const int one_b = b->ndim == 2;
  if (!one_b && (a->ndim != b->ndim || memcmp(a->shape, b->shape, (a->ndim - 2) * sizeof(int64_t)) != 0))
    return opcheck_decline(call, "no broadcasting of batches");
  const int64_t rows = extent_of(a, 0, a->ndim - 1);
  return run(call, (Launch){.kernel = "matmul",
                            .grid = {b->shape[b->ndim - 1], rows},
                            .tensors = {a, b, call->outputs},
                            .tensor_count = 3,
                            .sizes = {a->shape[a->ndim - 1], one_b ? rows : a->shape[a->ndim - 2]},
                            .size_count = 2});
}

const OpcheckPlugin* opcheck_plugin(void) {
  static const OpcheckKernel kernels[] = {
      {"gelu", gelu}, {"softmax", softmax}, {"matmul", matmul}, {NULL, NULL}};
  static const OpcheckPlugin plugin = {OPCHECK_PLUGIN_HEAD, .kernels = kernels, .open = open_device,
                                       .close = close_device};
  return &plugin;
}
