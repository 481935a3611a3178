// A plugin whose `neg` goes wrong in the way that the first element of its input asks for.

#include <math.h>
#include <opcheck/plugin.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "faulty_plugin.h"

static int runs = 0;

static void hang(void) {
  for (;;) pause();
}

static void say(const char* text) {
  if (write(3, text, strlen(text)) < 0) abort();
}

static OpcheckStatus neg(OpcheckCall* call) {
  static int poisoned = 0;
  const DLTensor* input = opcheck_input(call, "input");
  if (!opcheck_has_dtype(input, kDLFloat, 32)) return opcheck_decline(call, "fp32 only");
  float* x = input->data;
  float* y = call->outputs[0].data;
  const int fault = (int)x[0];
  const int64_t count = opcheck_elements(input);
  const int64_t written = count + (fault == kOverrun ? 3 : fault == kUnwritten ? -2 : 0);
  for (int64_t i = 0; i < written; ++i) y[i] = poisoned ? 0 : -x[i];
  ++runs;
  switch (fault) {
    case kCrash:
      printf("about to crash\n");
      raise(SIGSEGV);
      break;
    case kHangWithChild:
      if (fork() == 0) {
        FILE* file = fopen("child.pid", "w");
        fprintf(file, "%d\n", getpid());
        fclose(file);
      }
      hang();
      break;
    case kCrashWithChild:
      if (fork() == 0) hang();
      abort();
    case kHang: hang(); break;
    case kExit: _exit(0);
    case kUnderrun: y[-2] = 0; break;
    case kChangeInput: x[1] += 1; break;
    case kWriteAfterInput: x[count] = 0; break;
    case kLastBitVaries:
      if (runs % 2 == 0) y[0] = nextafterf(y[0], 0);
      break;
    case kWrongEveryThird:
      if (runs % 3 == 0) y[1] += 1;
      break;
    case kChatter:
      for (int i = 0; i < 20000; ++i) printf("{\"status\": \"failed\"} \033[2J\n");
      break;
    case kBabble:
      say("not JSON\n");
      hang();
      break;
    case kShrinkMemory:
      if (ftruncate(4, 0) == 0) abort();
      break;
    case kPoisonDevice:
      poisoned = 1;
      snprintf(call->message, OPCHECK_MESSAGE_SIZE, "device lost");
      return OPCHECK_FAILED;
    default: snprintf(call->message, OPCHECK_MESSAGE_SIZE, "run %d", runs);
  }
  return OPCHECK_DONE;
}

/// Copies bytes, but leaves out the last if the first is 0.
static OpcheckStatus lazy_clone(OpcheckCall* call) {
  const DLTensor* input = opcheck_input(call, "input");
  const unsigned char* x = input->data;
  const int64_t count = opcheck_elements(input);
  if (input->dtype.bits != 8) return opcheck_decline(call, "bytes only");
  memcpy(call->outputs[0].data, x, count - (x[0] == 0 ? 1 : 0));
  snprintf(call->message, OPCHECK_MESSAGE_SIZE, "code %d", input->dtype.code);
  return OPCHECK_DONE;
}

/// Tells what it was given.
static OpcheckStatus describe(OpcheckCall* call) {
  snprintf(call->message, OPCHECK_MESSAGE_SIZE, "k=%d largest=%d min=%g max=%g outputs=%d of %d bits",
           (int)opcheck_integer(call, "k", -1), (int)opcheck_integer(call, "largest", -1),
           opcheck_real(call, "min", -1), opcheck_real(call, "max", -1), call->output_count,
           call->outputs[call->output_count - 1].dtype.bits);
  return OPCHECK_DECLINED;
}

static int is_asked(const char* fault) {
  const char* asked = getenv("FAULTY_PLUGIN");  // NOLINT(concurrency-mt-unsafe): there is one thread
  return asked && strcmp(asked, fault) == 0;
}

static OpcheckStatus open_plugin(char* message) {
  if (is_asked("crash at start")) abort();
  if (is_asked("hang at start")) hang();
  snprintf(message, OPCHECK_MESSAGE_SIZE, is_asked("no device") ? "no device here" : "faulty 1.0");
  return is_asked("no device") ? OPCHECK_FAILED : OPCHECK_DONE;
}

static void close_plugin(void) {
  if (is_asked("hang at exit")) hang();
}

const OpcheckPlugin* opcheck_plugin(void) {
  static const OpcheckKernel kernels[] = {
      {"neg", neg}, {"clone", lazy_clone}, {"topk", describe}, {"clamp", describe}, {NULL, NULL}};
  static OpcheckPlugin plugin = {OPCHECK_PLUGIN_HEAD, .kernels = kernels, .open = open_plugin,
                                 .close = close_plugin};
  if (is_asked("later version")) plugin.interface_version = OPCHECK_PLUGIN_VERSION + 1;
  if (is_asked("shorter struct")) plugin.size = offsetof(OpcheckPlugin, open);
  return &plugin;
}
