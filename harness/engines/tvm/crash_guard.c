/* Linked into every library that goes to a device.
 *
 * TVM's Python RPC server stops listening for good once a session's process ends with a status other than 0.
 * This turns a kernel's crash into a clean exit, so that the crash costs one session and not the device.
 */
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void end_session(int number) {
  static const char message[] = "model-harness: a kernel crashed; ending its session\n";
  ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
  (void)number, (void)written;
  _exit(0);
}

__attribute__((constructor)) static void guard(void) {
  static char stack[1 << 16]; /* for when it is the stack that overflowed */
  static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
  stack_t spare;
  struct sigaction action;
  memset(&spare, 0, sizeof spare);
  spare.ss_sp = stack;
  spare.ss_size = sizeof stack;
  sigaltstack(&spare, NULL);
  memset(&action, 0, sizeof action);
  action.sa_handler = end_session;
  action.sa_flags = SA_ONSTACK;
  for (size_t index = 0; index < sizeof fatal / sizeof *fatal; index++) sigaction(fatal[index], &action, NULL);
}
