#include "rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct verbena_hca hca;
struct verbena_region region;

static char **options;

void expect_equal(int64_t found, int64_t wanted, const char *what, const char *file, int line)
{
    if (found == wanted) return;
    fprintf(stderr, "%s:%d: %s is %" PRId64 ", not %" PRId64 "\n", file, line, what, found, wanted);
    exit(1);
}

bool option(const char *name)
{
    for (char **each = options; *each; each++)
        if (!strcmp(*each, name)) return true;
    return false;
}

#if !VERBENA_PARAM_INFINIBAND
static struct verbena_gid gid_of(uint8_t host)
{
    struct verbena_gid ipv6 = {{0xfd, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, host}};
    return option("ipv6") ? ipv6 : verbena_ipv4(10, 0, 0, host);
}
#endif

void open_port(void)
{
    OK(verbena_open(&hca, &board_platform));
#if VERBENA_PARAM_INFINIBAND
    OK(verbena_activate(&hca, 1));
#else
    OK(verbena_set_mac(&hca, 0x020000000001));
    OK(verbena_set_gid(&hca, 1, gid_of(1), option("vlan") ? 100 : 0));
#endif
}

struct verbena_memory register_memory(size_t bytes)
{
    struct verbena_memory memory = board_dma_memory(bytes);
    struct verbena_region_config config = {
        .key = OWN_KEY,
        .pd = PD,
        .access = EVERYTHING,
        .address = OWN_ADDRESS,
        .length = bytes,
        .bus = memory.bus,
        .page_list = board_dma_memory(VERBENA_PAGE_LIST_BYTES(bytes)),
    };
    OK(verbena_register(&hca, &region, &config));
    return memory;
}

struct verbena_buffer buffer(uint32_t offset, uint32_t length)
{
    return (struct verbena_buffer){.address = OWN_ADDRESS + offset, .length = length, .key = OWN_KEY};
}

void make_end(struct end *end, uint32_t number, unsigned access, unsigned entries)
{
    struct verbena_memory ring = board_dma_memory(VERBENA_CQ_RING_BYTES(2 * entries));
    OK(verbena_create_cq(&hca, &end->cq, number % VERBENA_PARAM_CQS, ring));
    end->config = (struct verbena_qp_config){
        .number = number,
        .unreliable = option("uc"),
        .pd = PD,
        .access = access,
        .send_cq = &end->cq,
        .receive_cq = &end->cq,
        .send_ring = board_dma_memory(VERBENA_WORK_RING_BYTES(entries)),
        .receive_ring = board_dma_memory(VERBENA_WORK_RING_BYTES(entries)),
    };
    if (access & VERBENA_ACCESS_REMOTE_READ) end->config.reply_ring = board_dma_memory(VERBENA_REPLY_RING_BYTES);
    OK(verbena_create_qp(&hca, &end->qp, &end->config));
}

static struct verbena_connection to_host(uint8_t host, uint32_t qp)
{
    struct verbena_connection connection = verbena_default_connection();
    connection.peer_qp = qp;
#if VERBENA_PARAM_INFINIBAND
    connection.peer_lid = host;
#else
    connection.peer_mac = UINT64_C(0x020000000000) + host;
    connection.peer_gid = gid_of(host);
    connection.gid_index = 1;
#endif
    return connection;
}

struct verbena_connection to_peer(void)
{
    struct verbena_connection connection = to_host(2, PEER_QP);
    connection.send_psn = 0xfffffd;
    connection.receive_psn = 0x654321;
    return connection;
}

void join(struct end *a, struct end *b)
{
    struct verbena_connection to_a = to_host(1, a->qp.number), to_b = to_host(1, b->qp.number);
    OK(verbena_connect(&a->qp, &to_b));
    OK(verbena_connect(&b->qp, &to_a));
}

struct verbena_completion next_completion(struct end *end)
{
    struct verbena_completion completion;
    int count;
    for (int waited_us = 0; !(count = verbena_poll(&end->cq, &completion, 1)) && waited_us < 1000; waited_us++)
        board_sleep_us(1);
    EQUAL(count, 1);
    EQUAL(completion.qp == &end->qp, true);
    return completion;
}

void expect_completion(struct end *end, bool receive, uint32_t index, enum verbena_wc_status status)
{
    struct verbena_completion completion = next_completion(end);
    EQUAL(completion.status, status);
    EQUAL(completion.receive, receive);
    EQUAL(completion.index, index);
}

void expect_silence(struct end *end)
{
    struct verbena_completion completion;
    board_sleep_us(20);
    EQUAL(verbena_poll(&end->cq, &completion, 1), 0);
}

int main(int count, char **arguments)
{
#define SCENE(name) {#name, name}
    static const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {
        SCENE(operations), SCENE(huge_pages),    SCENE(lossless), SCENE(window),
        SCENE(full_rings), SCENE(wrap),          SCENE(failures), SCENE(events),
        SCENE(bad_device), SCENE(bad_arguments), SCENE(left_out), SCENE(link_down),
    };
    options = arguments + 1;
    for (size_t each = 0; count > 1 && each < sizeof scenes / sizeof *scenes; each++) {
        if (strcmp(scenes[each].name, arguments[1])) continue;
        scenes[each].play();
        return 0;
    }
    return 2;
}
