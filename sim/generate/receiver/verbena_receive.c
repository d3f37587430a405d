/* Receives a Verbena streamer's frames, on any RoCE v2 adapter. Put your own work in `consume`.
 *
 *     cc -O2 -o verbena_receive verbena_receive.c -libverbs
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "verbena_streamer.h"

#define SET(request, field, value) verbena_set(request, VERBENA_STREAMER_REQUEST_##field, value)
#define GET(field) ((uint32_t)verbena_get(reply, VERBENA_STREAMER_REPLY_##field))

enum { MOST_RECEIVES = 32768, BATCH = 32, TRIES = 20, RETRY_MS = 100, IDLE_MS = 250, MOST_GIDS = 256 };
enum { BLOCK = 1 << VERBENA_STREAMER_BLOCK_LOG, NUMBER_MASK = 0x7FFFFFFF };
#define UNSET UINT64_MAX

static const char usage[] =
    "usage: verbena_receive [OPTION]... ADDRESS\n"
    "  --output FILE   append the frames to it\n"
    "  --list          print each frame's number and length\n"
    "  --count N       end after N frames\n"
    "  --from N        count frames as missed from this number on, not from the first that comes\n"
    "  --ring BYTES    a power of two, and at least the longest frame (16777216)\n"
    "  --message BYTES a power of two (an eighth of the streamer's buffer)\n"
    "  --send          have SENDs, not WRITEs\n"
    "  --tclass N      the DSCP times 4, plus 2 for ECN (2)\n"
    "  --lossless MASK the priorities whose pauses the streamer obeys (0)\n"
    "  --timeout CODE  its ACK timeout is 4.096 us times 2 to this power (10)\n"
    "  --port N        its UDP port\n"
    "  --delay US      sleep after each frame, to stand for a slow consumer\n";

static struct {
    uint64_t count, from, ring, message, tclass, lossless, timeout, port, delay;
    bool list, send;
    int output;
    struct in_addr address;
} option = {UNSET, UNSET, 1 << 24, 0, 2, 0, 10, VERBENA_STREAMER_PARAM_UDP_PORT, 0, false, false, -1, {0}};

static int control;
static uint8_t reply[VERBENA_STREAMER_REPLY_BYTES];
static struct ibv_context *context;
static struct ibv_gid_entry gid;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static uint8_t *ring;
static uint32_t consumed; /* The streamer READs this. */
static struct ibv_mr *ring_mr, *consumed_mr;
static uint64_t frames, bytes, missed;
static volatile sig_atomic_t interrupted;

struct session {
    uint32_t id, number;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint64_t posted;
    uint64_t start, place, length; /* The frame under way, in bytes from the session's start. */
};

static void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("verbena_receive: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

#define FAIL(...) (say(__VA_ARGS__), exit(1))
#define NEED(holds, what) ((holds) ? (void)0 : FAIL("%s: %s", what, strerror(errno)))
#define MAKE(object, call, ...) NEED(object = call(__VA_ARGS__), #call)
#define CALL(call, ...) NEED(!(errno = call(__VA_ARGS__)), #call)

/* The frame is yours until this returns. */
static void consume(uint32_t number, const uint8_t *frame, size_t length)
{
    for (size_t done = 0; option.output >= 0 && done < length;) {
        ssize_t written = write(option.output, frame + done, length - done);
        NEED(written >= 0 || errno == EINTR, "writing a frame");
        done += written > 0 ? (size_t)written : 0;
    }
    if (option.list) printf("%" PRIu32 " %zu\n", number, length);
    if (option.delay) usleep((useconds_t)option.delay);
}

/* Asking the streamer */

static uint32_t random_word(void)
{
    uint32_t word;
    NEED(getrandom(&word, sizeof word, 0) == sizeof word, "getrandom");
    return word;
}

/* Fills `reply`, or returns false if none comes. */
static bool ask(uint8_t *request, enum verbena_streamer_verb verb, uint32_t session)
{
    static const char *const refusals[] = {
        [VERBENA_STREAMER_VERDICT_FORBIDDEN] = "its peer_ip is another address",
        [VERBENA_STREAMER_VERDICT_BUSY] = "another host is connected",
        [VERBENA_STREAMER_VERDICT_INVALID] = "--message must be at most half of its buffer, and of --ring",
        [VERBENA_STREAMER_VERDICT_UNSUPPORTED] = "it has another version of the protocol",
    };
    uint16_t sequence = (uint16_t)random_word();
    SET(request, MAGIC, VERBENA_STREAMER_MAGIC);
    SET(request, VERSION, VERBENA_STREAMER_PROTOCOL_VERSION);
    SET(request, VERB, verb);
    SET(request, SEQUENCE, sequence);
    SET(request, SESSION, session);
    for (int try = 0; try < TRIES; try++) {
        send(control, request, VERBENA_STREAMER_REQUEST_BYTES, 0); /* A failure is one more lost packet. */
        while (poll(&(struct pollfd){control, POLLIN, 0}, 1, RETRY_MS) > 0) {
            if (recv(control, reply, sizeof reply, 0) != sizeof reply || GET(SEQUENCE) != sequence) continue;
            uint32_t verdict = GET(VERDICT);
            if (verdict == VERBENA_STREAMER_VERDICT_OK) return true;
            FAIL("the streamer refuses: %s", verdict < sizeof refusals / sizeof *refusals ? refusals[verdict] : "?");
        }
    }
    return false;
}

static bool ask_plainly(enum verbena_streamer_verb verb, uint32_t session)
{
    return ask((uint8_t[VERBENA_STREAMER_REQUEST_BYTES]){0}, verb, session);
}

static void tell_counters(const char *event)
{
    say("%s; the streamer has had %" PRIu32 " frames: %" PRIu32 " delivered, %" PRIu32 " dropped, %" PRIu32 " lost",
        event, GET(FRAMES), GET(DELIVERED), GET(DROPPED), GET(LOST));
}

/* Setting up */

static union ibv_gid as_gid(struct in_addr address)
{
    union ibv_gid mapped = {.raw = {[10] = 0xFF, [11] = 0xFF}};
    memcpy(mapped.raw + 12, &address, sizeof address);
    return mapped;
}

/* The adapter is the one with the address from which the kernel reaches the streamer. */
static void open_adapter(void)
{
    struct sockaddr_in own, far = {AF_INET, htons((uint16_t)option.port), option.address, {0}};
    NEED((control = socket(AF_INET, SOCK_DGRAM, 0)) >= 0, "socket");
    NEED(!connect(control, (struct sockaddr *)&far, sizeof far), inet_ntoa(option.address));
    NEED(!getsockname(control, (struct sockaddr *)&own, &(socklen_t){sizeof own}), "getsockname");
    union ibv_gid wanted = as_gid(own.sin_addr);

    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (struct ibv_device **device = devices; device && *device; device++) {
        static struct ibv_gid_entry table[MOST_GIDS];
        if (!(context = ibv_open_device(*device))) continue;
        for (ssize_t n = ibv_query_gid_table(context, table, MOST_GIDS, 0); n-- > 0;) {
            gid = table[n];
            if (gid.gid_type != IBV_GID_TYPE_ROCE_V2 || memcmp(&gid.gid, &wanted, sizeof wanted)) continue;
            ibv_free_device_list(devices);
            MAKE(pd, ibv_alloc_pd, context);
            MAKE(channel, ibv_create_comp_channel, context);
            return;
        }
        ibv_close_device(context);
    }
    FAIL("no RDMA device has %s for RoCE v2", inet_ntoa(own.sin_addr));
}

/* The same memory twice in a row, so that neither a message nor a frame is ever split at the ring's end. */
static void map_ring(void)
{
    int file = memfd_create("ring", 0);
    NEED(file >= 0 && !ftruncate(file, (off_t)option.ring), "making the ring");
    ring = mmap(NULL, 2 * option.ring, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    NEED(ring != MAP_FAILED, "mmap");
    for (uint8_t *half = ring; half < ring + 2 * option.ring; half += option.ring)
        NEED(mmap(half, option.ring, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == half, "mmap");
    unsigned access = IBV_ACCESS_LOCAL_WRITE | (option.send ? 0 : IBV_ACCESS_REMOTE_WRITE);
    NEED(ring_mr = ibv_reg_mr(pd, ring, option.ring + option.message, access), "registering the ring (see ulimit -l)");
    MAKE(consumed_mr, ibv_reg_mr, pd, &consumed, sizeof consumed, IBV_ACCESS_REMOTE_READ);
}

/* A WRITE takes a receive too, but not its buffer. */
static void post_receive(struct session *session)
{
    uint8_t *slot = ring + session->posted++ * option.message % option.ring;
    struct ibv_sge buffer = {(uintptr_t)slot, (uint32_t)option.message, ring_mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &buffer, .num_sge = option.send}, *bad;
    CALL(ibv_post_recv, session->qp, &receive, &bad);
}

/* Call it just after a DISCONNECT, or packets of the last session could reach the new QP. */
static bool start(struct session *session)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    CALL(ibv_query_device, context, &device);
    CALL(ibv_query_port, context, (uint8_t)gid.port_num, &port);
    int receives = MIN(MIN(device.max_qp_wr, device.max_cqe), (int)MIN(option.ring / BLOCK, MOST_RECEIVES));

    *session = (struct session){.id = random_word() | 1};
    consumed = 0;
    MAKE(session->cq, ibv_create_cq, context, receives, NULL, channel, 0);
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC, .send_cq = session->cq, .recv_cq = session->cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = (uint32_t)receives, .max_recv_sge = 1}};
    MAKE(session->qp, ibv_create_qp, pd, &shape);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = (uint8_t)gid.port_num,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
        .path_mtu = port.active_mtu, .dest_qp_num = VERBENA_STREAMER_QPN, .rq_psn = random_word() >> 8,
        .max_dest_rd_atomic = 1, .min_rnr_timer = 1,
        .ah_attr = {.is_global = 1, .port_num = (uint8_t)gid.port_num,
                    .grh = {.dgid = as_gid(option.address), .sgid_index = (uint8_t)gid.gid_index,
                            .hop_limit = 64, .traffic_class = (uint8_t)option.tclass}}};
    CALL(ibv_modify_qp, session->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    while (receives--) post_receive(session);
    attr.qp_state = IBV_QPS_RTR; /* It only ever answers. */
    CALL(ibv_modify_qp, session->qp, &attr,
         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);

    uint8_t request[VERBENA_STREAMER_REQUEST_BYTES] = {0};
    SET(request, QPN, session->qp->qp_num);
    SET(request, PSN, attr.rq_psn);
    SET(request, MTU, attr.path_mtu);
    SET(request, TIMEOUT, option.timeout);
    SET(request, TRAFFIC_CLASS, option.tclass);
    SET(request, LOSSLESS, option.lossless);
    SET(request, MODE, option.send ? VERBENA_STREAMER_MODE_SEND : VERBENA_STREAMER_MODE_WRITE);
    SET(request, MESSAGE_LOG, (unsigned)__builtin_ctzll(option.message));
    SET(request, RING_LOG, (unsigned)__builtin_ctzll(option.ring));
    SET(request, RING_ADDRESS, (uintptr_t)ring);
    SET(request, RING_KEY, ring_mr->rkey);
    SET(request, CONSUMED_ADDRESS, (uintptr_t)&consumed);
    SET(request, CONSUMED_KEY, consumed_mr->rkey);
    return ask(request, VERBENA_STREAMER_VERB_CONNECT, session->id);
}

/* Receiving */

/* Counts the frames before this one that never came. */
static void skip_to(uint32_t number)
{
    uint32_t gap = option.from == UNSET ? 0 : (number - (uint32_t)option.from) & NUMBER_MASK;
    if (gap > NUMBER_MASK / 2) say("the frames' numbers have started again, at %" PRIu32, number);
    else missed += gap;
    option.from = number;
}

static void take(struct session *session, const struct ibv_wc *wc)
{
    uint32_t imm = ntohl(wc->imm_data), number = imm & NUMBER_MASK;
    if (number != session->number) { /* The streamer has dropped the rest of any frame under way. */
        session->number = number;
        session->start = session->place;
        session->length = 0;
    }
    session->length += wc->byte_len;
    session->place += option.send ? option.message : (wc->byte_len + BLOCK - 1) / BLOCK * BLOCK;
    post_receive(session);
    if (imm >> VERBENA_STREAMER_IMMEDIATE_LAST_SHIFT) {
        consume(number, ring + session->start % option.ring, session->length);
        skip_to(number);
        option.from = (number + 1) & NUMBER_MASK;
        frames++;
        bytes += session->length;
        session->start = session->place;
        session->length = 0;
    }
    __atomic_store_n(&consumed, htole32((uint32_t)(session->start / BLOCK)), __ATOMIC_RELEASE);
}

/* Whether a completion may have come. */
static bool await_event(void)
{
    struct ibv_cq *cq;
    void *unused;
    if (poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, IDLE_MS) <= 0) return false;
    NEED(!ibv_get_cq_event(channel, &cq, &unused), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    return true;
}

/* What to do when nothing has come for a while. */
static bool is_over(const struct session *session)
{
    static bool silent;
    if (session->length >= option.ring) FAIL("frame %" PRIu32 " does not fit; give a larger --ring", session->number);
    bool answers = ask_plainly(VERBENA_STREAMER_VERB_STATUS, 0);
    if (!answers && !silent) say("the streamer does not answer; still trying");
    silent = !answers;
    if (silent || GET(SESSION) == session->id) return false;
    if (GET(SESSION)) FAIL("another receiver has taken over");
    say("the session has ended: %s", GET(FAILURE) ? ibv_wc_status_str(GET(FAILURE)) : "a reset or a request");
    return true;
}

/* Returns when enough has come, or once the session is over and the ring is empty. */
static void receive(struct session *session)
{
    for (bool armed = false, over = false; frames != option.count;) {
        if (interrupted && !over) {
            ask_plainly(VERBENA_STREAMER_VERB_DISCONNECT, session->id);
            over = true;
        }
        struct ibv_wc wcs[BATCH];
        int count = ibv_poll_cq(session->cq, BATCH, wcs);
        NEED(count >= 0, "ibv_poll_cq");
        for (int n = 0; n < count && frames != option.count; n++) {
            if (wcs[n].status) {
                say("the QP has failed: %s", ibv_wc_status_str(wcs[n].status));
                return;
            }
            take(session, &wcs[n]);
        }
        if (count) continue;
        if (over) return;
        if (!armed) {
            CALL(ibv_req_notify_cq, session->cq, 0);
            armed = true;
        } else if (await_event()) {
            armed = false;
        } else if (!interrupted) {
            over = is_over(session);
        }
    }
}

/* The command line */

static void read_options(int argc, char **argv)
{
    const struct {
        const char *name;
        uint64_t *value, least, most;
        bool power_of_two;
    } numbers[] = {
        {"count", &option.count, 0, INT64_MAX, false},
        {"from", &option.from, 0, NUMBER_MASK, false},
        {"ring", &option.ring, (uint64_t)getpagesize(), 1ull << VERBENA_STREAMER_MAX_RING_LOG, true},
        {"message", &option.message, 1 << VERBENA_STREAMER_MIN_MESSAGE_LOG, 1 << 22, true},
        {"tclass", &option.tclass, 0, 255, false},
        {"lossless", &option.lossless, 0, 255, false},
        {"timeout", &option.timeout, 1, 31, false},
        {"port", &option.port, 1, 65535, false},
        {"delay", &option.delay, 0, 999999, false},
    };
    enum { NUMBERS = sizeof numbers / sizeof *numbers };
    struct option known[NUMBERS + 5] = {
        [NUMBERS] = {"output", 1, NULL, 'o'}, {"list", 0, NULL, 'l'}, {"send", 0, NULL, 's'}, {"help", 0, NULL, 'h'}};
    for (int n = 0; n < NUMBERS; n++) known[n] = (struct option){numbers[n].name, 1, NULL, n};

    const char *output = NULL;
    for (int which; (which = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (which == 'o') output = optarg;
        else if (which == 'l') option.list = true;
        else if (which == 's') option.send = true;
        else if (which >= NUMBERS) fputs(usage, which == 'h' ? stdout : stderr), exit(which == 'h' ? 0 : 2);
        else {
            char *end;
            uint64_t value = *numbers[which].value = strtoull(optarg, &end, strchr(optarg, 'x') ? 16 : 10);
            bool power = numbers[which].power_of_two;
            if (end == optarg || *end || value < numbers[which].least || value > numbers[which].most ||
                (power && value & (value - 1)))
                FAIL("--%s is %s; it must be a %s from %" PRIu64 " to %" PRIu64, numbers[which].name, optarg,
                     power ? "power of two" : "number", numbers[which].least, numbers[which].most);
        }
    }
    if (optind != argc - 1) fputs(usage, stderr), exit(2);
    if (inet_pton(AF_INET, argv[optind], &option.address) != 1) FAIL("%s is not an IPv4 address", argv[optind]);
    if (output) NEED((option.output = open(output, O_WRONLY | O_CREAT | O_APPEND, 0666)) >= 0, output);
}

static void interrupt(int signal) { interrupted = signal; }

int main(int argc, char **argv)
{
    read_options(argc, argv);
    setlinebuf(stdout);
    open_adapter();
    if (!ask_plainly(VERBENA_STREAMER_VERB_STATUS, 0))
        FAIL("%s does not answer on port %" PRIu64, inet_ntoa(option.address), option.port);
    if (!option.message) option.message = 1u << (GET(BUFFER_LOG) - 3);
    if (option.message > option.ring / 2) option.message = option.ring / 2;
    map_ring();
    struct sigaction once = {.sa_handler = interrupt, .sa_flags = (int)SA_RESETHAND}; /* A second one kills. */
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);

    while (!interrupted && frames != option.count) {
        if (!ask_plainly(VERBENA_STREAMER_VERB_DISCONNECT, 0)) {
            say("the streamer does not answer; still trying");
            continue;
        }
        struct session session;
        if (start(&session)) {
            if (GET(SESSION) == session.id) tell_counters("connected");
            receive(&session);
        }
        if (ask_plainly(VERBENA_STREAMER_VERB_DISCONNECT, session.id)) {
            tell_counters("disconnected");
            if (interrupted && frames != option.count) skip_to(GET(FRAMES) & NUMBER_MASK);
        }
        CALL(ibv_destroy_qp, session.qp);
        CALL(ibv_destroy_cq, session.cq);
    }
    if (option.from != UNSET) say("to go on counting, give --from %" PRIu64, option.from);
    say("received %" PRIu64 " frames of %" PRIu64 " bytes in all, and missed %" PRIu64, frames, bytes, missed);
    return 0;
}
