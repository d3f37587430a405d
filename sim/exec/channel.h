// A process's connection to the simulator, over which it makes one call at a time.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi.h"

static pthread_mutex_t calling = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int simulator = -1;

#define WORD(value) ((uint64_t)(uintptr_t)(value))
#define WORDS(verb, a, b, c, d, e, f, g, ...) \
    (const uint64_t[REQUEST_WORDS]){verb, WORD(a), WORD(b), WORD(c), WORD(d), WORD(e), WORD(f), WORD(g)}
#define REQUEST(...) WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)
// Gives the verb's result, or sets errno and gives -1.
#define CALL(...) call(REQUEST(__VA_ARGS__), NULL)

// `pair` is NULL, or two descriptors to pass. Gives minus an errno on failure.
static int64_t exchange(int connection, const uint64_t *request, const int *pair) {
    struct iovec words = {(void *)request, REQUEST_WORDS * sizeof *request};
    struct msghdr message = {.msg_iov = &words, .msg_iovlen = 1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof *pair)] = {0};
    if (pair) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(2 * sizeof *pair), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), pair, 2 * sizeof *pair);
    }
    int64_t result;
    if (TEMP_FAILURE_RETRY(sendmsg(connection, &message, MSG_NOSIGNAL)) < 0) return -EIO;
    return TEMP_FAILURE_RETRY(recv(connection, &result, sizeof result, 0)) == sizeof result ? result : -EIO;
}

struct caller {
    int cancellation;
    sigset_t blocked;
};

// Like a system call, a call cannot be cut short. A cancelled thread would leave its reply to the next caller,
// and a signal's handler that called a verb would wait for the lock for ever.
static struct caller enter(void) {
    struct caller caller;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &caller.blocked);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &caller.cancellation);
    pthread_mutex_lock(&calling);
    return caller;
}

static int64_t leave(const struct caller *caller, int64_t result) {
    pthread_mutex_unlock(&calling);
    pthread_setcancelstate(caller->cancellation, NULL);
    pthread_sigmask(SIG_SETMASK, &caller->blocked, NULL);
    if (result >= 0) return result;
    errno = -result;
    return -1;
}

static int64_t call(const uint64_t *request, const int *pair) {
    struct caller caller = enter();
    return leave(&caller, exchange(simulator, request, pair));
}

// The process hands over its own memory, so the simulator needs no right to trace it.
static int64_t introduce(int connection) {
    const char *path = getenv(SOCKET_VARIABLE), *ticket = getenv(TICKET_VARIABLE);
    if (!path || !ticket) return -ENODEV;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    if (TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, sizeof address))) return -ENODEV;
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid()) return -EACCES;

    int own[2] = {open("/proc/self/mem", O_RDWR | O_CLOEXEC), open("/proc/self/maps", O_RDONLY | O_CLOEXEC)};
    int64_t result = own[0] < 0 || own[1] < 0
                         ? -errno
                         : exchange(connection, REQUEST(ATTACH, strtoull(ticket, NULL, 10)), own);
    close(own[0]);
    close(own[1]);
    return result;
}

// Connects, unless this process has already.
static int attach(void) {
    struct caller caller = enter();
    if (simulator >= 0) return leave(&caller, 0);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    int64_t result = connection < 0 ? -errno : introduce(connection);
    if (result < 0)
        close(connection);
    else
        simulator = connection;
    return leave(&caller, result);
}

static bool simulator_is_gone_after(long nanoseconds) {
    struct pollfd hang_up = {.fd = simulator};
    return hang_up.fd < 0 || ppoll(&hang_up, 1, &(struct timespec){.tv_nsec = nanoseconds}, NULL) > 0;
}

// A child must neither use its parent's objects nor keep them alive.
static void forget_the_parent(void) {
    if (simulator >= 0) close(simulator);
    simulator = -1;
    pthread_mutex_init(&calling, NULL);
}

__attribute__((constructor)) static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_the_parent); }
