/* Threads that help when they get a core, and are never waited for when they do not.
 *
 * OpenBLAS's own threads each own a share of a product and spin until all are done. With Python
 * building the next graph, or any other program running, that is slower than a single thread.
 */

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "native.h"

enum { TURNS_AWAKE = 100 };

int mlxk_threads = 1;

static void (*current_part)(const void *, int);
static const void *current_job;
static int current_count;
static atomic_int unclaimed, unfinished, asleep;
static atomic_flag in_use = ATOMIC_FLAG_INIT;
static sem_t alarm_bell;

/* Take one from `counter` unless it is 0. Returns what it held. */
static int take(atomic_int *counter)
{
    int held = *counter;
    while (held > 0 && !atomic_compare_exchange_weak(counter, &held, held - 1)) {}
    return held;
}

/* The current job cannot change while a part of it is claimed and unfinished. */
static int do_a_part(void)
{
    int left = take(&unclaimed);
    if (left) {
        current_part(current_job, current_count - left);
        unfinished--;
    }
    return left;
}

static void *help(void *unused)
{
    for (;;) {
        for (int turn = 0; turn < TURNS_AWAKE; turn++) {
            while (do_a_part())
                turn = 0;
            sched_yield();
        }
        asleep++;
        while (sem_wait(&alarm_bell)) {}
    }
    return unused;
}

void mlxk_start_threads(int count)
{
    pthread_t thread;
    if (sem_init(&alarm_bell, 0, 0))
        return;
    while (mlxk_threads < count && !pthread_create(&thread, 0, help, 0))
        mlxk_threads++;
}

void mlxk_share(void (*part)(const void *, int), const void *job, int count)
{
    if (count < 2 || atomic_flag_test_and_set(&in_use)) { /* in use by another MLX stream */
        for (int index = 0; index < count; index++)
            part(job, index);
        return;
    }
    current_part = part;
    current_job = job;
    unfinished = current_count = count;
    unclaimed = count;
    for (int woken = 1; woken < count && take(&asleep); woken++)
        sem_post(&alarm_bell);
    while (do_a_part()) {}
    while (unfinished)
        sched_yield();
    atomic_flag_clear(&in_use);
}
