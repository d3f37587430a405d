// The life of an object's structure, and the queues of events that name it.
#pragma once

#include "channel.h"

static void *copy_of(const void *value, size_t size) {
    void *copy = malloc(size);
    return copy ? memcpy(copy, value, size) : NULL;
}

#define NEW(type, ...) copy_of(&(type){__VA_ARGS__}, sizeof(type))

static void *kept_if(bool made, void *object) {
    if (made) return object;
    int cause = errno;
    free(object);
    errno = cause;
    return NULL;
}

#define CREATE(verb, object, ...) kept_if(object && CALL(verb, object, __VA_ARGS__) >= 0, object)

static int destroy(void *object) {
    if (CALL(DESTROY, object) < 0) return errno;
    free(object);
    return 0;
}

// A queue's descriptor holds a byte for as long as the simulator holds any event.
static bool create_with_queue(const uint64_t *request, int *descriptor) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) return false;
    bool made = call(request, pair) >= 0;
    *descriptor = pair[0];
    close(pair[1]);
    if (!made) close(pair[0]);
    return made;
}

static int next_event(void *owner, int descriptor, struct ibv_async_event *event) {
    for (;;) {
        ssize_t size = recv(descriptor, &(char){0}, 1, MSG_PEEK);
        if (!size) errno = EIO;
        if (size <= 0) return -1;
        int64_t events = CALL(GET_EVENT, owner, event);
        if (events) return events < 0 ? -1 : 0;  // Else another thread has taken it.
    }
}

static void acknowledge(uint32_t *count, uint32_t events) { __atomic_add_fetch(count, events, __ATOMIC_RELEASE); }

// An object lasts until every event that named it has been acknowledged.
static int destroy_acknowledged(void *object, const uint32_t *count) {
    int64_t events = CALL(DESTROY, object);
    if (events < 0) return errno;
    while ((int32_t)(events - __atomic_load_n(count, __ATOMIC_ACQUIRE)) > 0) usleep(1000);
    free(object);
    return 0;
}
