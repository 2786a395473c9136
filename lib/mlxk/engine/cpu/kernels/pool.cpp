// Threads that help when they get a core, and are not waited for when they do not.
//
// A pool that gives each thread a fixed share is slower than one thread whenever Python, which
// builds the next graph meanwhile, or any other program takes a core.

#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <new>
#include <system_error>
#include <thread>

#include "kernels.h"

namespace mlxk {
namespace {

using namespace std::chrono_literals;

constexpr int MOST_THREADS = 256;

// Each thread starts on a stretch of neighbouring parts, so that it reads memory in one long run.
struct alignas(64) Stretch {
  std::atomic<int> unclaimed;
  int end;
};

std::atomic<int> threads = 1;
void (*current_part)(const void*, long);
const void* current_job;
Stretch stretches[MOST_THREADS];
alignas(64) std::atomic<int> unfinished;
alignas(64) std::atomic<int> asleep, alarms;
std::atomic_flag in_use;

// The current job cannot change while a part of it is claimed and unfinished.
bool do_a_part(int thread) {
  for (int i = 0, count = threads; i < count; i++) {
    Stretch& stretch = stretches[(thread + i) % count];
    int left = stretch.unclaimed;
    while (left > 0 && !stretch.unclaimed.compare_exchange_weak(left, left - 1)) continue;
    if (left <= 0) continue;
    current_part(current_job, stretch.end - left);
    if (--unfinished == 0) unfinished.notify_one();
    return true;
  }
  return false;
}

// Whether `condition` comes true within `limit`. Other threads that want this core get it.
template <class Condition>
bool soon(std::chrono::microseconds limit, Condition condition) {
  auto deadline = std::chrono::steady_clock::now() + limit;
  for (int turn = 1; !condition(); turn++) {
#ifdef __x86_64__
    __builtin_ia32_pause();  // leaves the core's units to its other hardware thread
#endif
    if (turn % 128) continue;
    if (std::chrono::steady_clock::now() > deadline) return false;
    sched_yield();
  }
  return true;
}

void help(int thread) {
  for (;;) {
    while (soon(200us, [=] { return do_a_part(thread); })) {
    }
    int heard = alarms;
    asleep++;
    if (!unfinished) alarms.wait(heard);
    asleep--;
  }
}

struct Buffer {
  void* data = nullptr;
  long bytes = 0;
  ~Buffer() { std::free(data); }
};

}  // namespace

int thread_count() { return threads; }

void share(void (*part)(const void*, long), const void* job, long count) {
  if (count < 2 || threads == 1 || in_use.test_and_set()) {  // in use by another MLX stream
    for (long index = 0; index < count; index++) part(job, index);
    return;
  }
  current_part = part;
  current_job = job;
  unfinished = count;
  for (int i = 0, all = threads; i < all; i++) {
    stretches[i].end = count * (i + 1) / all;
    stretches[i].unclaimed = stretches[i].end - count * i / all;
  }
  if (asleep) {
    alarms++;
    alarms.notify_all();
  }
  while (do_a_part(0)) {
  }
  // A helper that takes longer has lost its core. Sleeping gives it this one.
  if (!soon(60us, [] { return !unfinished; }))
    while (int left = unfinished) unfinished.wait(left);
  in_use.clear();
}

void* scratch(Slot slot, long bytes) {
  thread_local Buffer buffers[int(Slot::count)];
  Buffer& buffer = buffers[int(slot)];
  if (bytes > buffer.bytes) {
    std::free(buffer.data);
    buffer.data = std::aligned_alloc(64, round_up(bytes, 4096));
    buffer.bytes = buffer.data ? round_up(bytes, 4096) : 0;
    if (!buffer.data) throw std::bad_alloc();
  }
  return buffer.data;
}

}  // namespace mlxk

extern "C" __attribute__((visibility("default"))) void mlxk_start_threads(int count) {
  try {
    for (; mlxk::threads < mlxk::least(count, mlxk::MOST_THREADS); mlxk::threads++)
      std::thread(mlxk::help, int(mlxk::threads)).detach();
  } catch (const std::system_error&) {  // a limit on threads leaves us with fewer
  }
}
