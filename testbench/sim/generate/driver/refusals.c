/* Scenes in which the driver must return an error. */
#include "rig.h"

/* One register that reads wrongly, or all of them. */
struct lie {
    uint32_t offset, flipped, set;
    bool everywhere;
    unsigned reads, writes;
};

static uint32_t read_with_lie(void *user, uint32_t offset)
{
    struct lie *lie = user;
    uint32_t value = board_platform.read(NULL, offset);
    if (!lie->everywhere && offset != lie->offset) return value;
    lie->reads++;
    return (value ^ lie->flipped) | lie->set;
}

static void count_write(void *user, uint32_t offset, uint32_t value)
{
    ((struct lie *)user)->writes++;
    board_platform.write(NULL, offset, value);
}

void bad_device(void)
{
    static struct end end, other;
    struct lie lie;
    struct verbena_platform platform = board_platform;
    platform.user = &lie;
    platform.read = read_with_lie;
    platform.write = count_write;
    platform.patience = 5000;

    lie = (struct lie){.offset = VERBENA_REG_ID, .flipped = 1};
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_NO_DEVICE);
    lie = (struct lie){.offset = VERBENA_REG_BUILD, .flipped = 2};
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_VERSION);
    lie.flipped = 1 << VERBENA_REG_BUILD_QPS_LOG_SHIFT;
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_BUILD);
    lie = (struct lie){.offset = VERBENA_REG_FEATURE, .flipped = VERBENA_REG_FEATURE_INFINIBAND_MASK};
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_BUILD);
    lie = (struct lie){.offset = VERBENA_REG_STATUS, .set = VERBENA_REG_STATUS_BUSY_MASK};
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_TIMEOUT);
    EQUAL(lie.reads, platform.patience);
    lie.set = 0;
    OK(verbena_open(&hca, &hca.platform));
    make_end(&end, OWN_QP, 0, ENTRIES);

    /* A busy HCA would ignore a command, so none may be written. */
    lie = (struct lie){.offset = VERBENA_REG_STATUS, .set = VERBENA_REG_STATUS_BUSY_MASK};
    EQUAL(verbena_destroy_qp(&end.qp), VERBENA_ERR_TIMEOUT);
    EQUAL(lie.writes, 0);
    lie.set = VERBENA_OUTCOME_BAD_ARGUMENT << VERBENA_REG_STATUS_OUTCOME_SHIFT;
    EQUAL(verbena_query(&end.qp, NULL), VERBENA_ERR_REFUSED);
    lie = (struct lie){.everywhere = true, .set = UINT32_MAX};
    struct verbena_event event;
    EQUAL(verbena_next_event(&hca, &event), VERBENA_ERR_NO_DEVICE);
    EQUAL(verbena_query(&end.qp, NULL), VERBENA_ERR_NO_DEVICE);
    lie.set = 0;

    /* Two flushed receives, of which the second has an index that was never posted. */
    struct verbena_buffer receives[2] = {{0}};
    struct verbena_completion done[2];
    OK(verbena_post_receive(&end.qp, receives, 2));
    OK(verbena_flush(&end.qp));
    board_sleep_us(20);
    board_platform.from_device(NULL, end.cq.ring, 2 * VERBENA_CQE_BYTES);
    verbena_set(end.cq.ring + VERBENA_CQE_BYTES, VERBENA_CQE_INDEX, 2);
    board_platform.to_device(NULL, end.cq.ring, 2 * VERBENA_CQE_BYTES);
    EQUAL(verbena_poll(&end.cq, done, 2), 1);
    EQUAL(verbena_poll(&end.cq, done, 2), VERBENA_ERR_CORRUPT);
    EQUAL(verbena_poll(&end.cq, done, 2), 0);

    /* A program that starts again without a reset finds its old QP in the way. */
    OK(verbena_open(&hca, &board_platform));
    OK(verbena_create_cq(&hca, &other.cq, 0, board_dma_memory(VERBENA_CQ_RING_BYTES(ENTRIES))));
    other.config = (struct verbena_qp_config){.number = OWN_QP, .send_cq = &other.cq, .receive_cq = &other.cq};
    EQUAL(verbena_create_qp(&hca, &other.qp, &other.config), VERBENA_ERR_STATE);
    other.config.number += VERBENA_PARAM_QPS;
    EQUAL(verbena_create_qp(&hca, &other.qp, &other.config), VERBENA_ERR_IN_USE);
    OK(verbena_destroy_cq(&other.cq));

    platform.to_device = NULL;
    EQUAL(verbena_open(&hca, &platform), VERBENA_ERR_ARGUMENT);
    for (int error = 1; error >= VERBENA_ERR_CORRUPT - 1; error--) board_print(verbena_error_name(error));
}

/* Makes a call in which `bad` is `good` with one change. */
#define REFUSED(change, call, error) (bad = good, bad.change, EQUAL(call, VERBENA_ERR_##error))

static void bad_port(void)
{
    EQUAL(verbena_read_counter(&hca, (enum verbena_counter)VERBENA_REG_COUNTER_WORDS), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_read_port_counter(&hca, 64), VERBENA_ERR_ARGUMENT);
#if VERBENA_PARAM_INFINIBAND
    EQUAL(verbena_activate(&hca, 0), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_activate(&hca, 0xc000), VERBENA_ERR_ARGUMENT);
#else
    EQUAL(verbena_set_mac(&hca, 0x010000000001), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_mac(&hca, 0x1020000000001), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_gid(&hca, VERBENA_PARAM_GIDS, verbena_ipv4(10, 0, 0, 1), 0), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_gid(&hca, 0, verbena_ipv4(10, 0, 0, 1), 4095), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_lossless(&hca, 8, 30000), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_lossless(&hca, 3, 0), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_set_lossless(&hca, 3, 1024 * VERBENA_PARAM_RX_POOL_KIB), VERBENA_ERR_SIZE);
    EQUAL(verbena_set_lossless(&hca, 3, UINT32_MAX), VERBENA_ERR_SIZE);
#endif
}

static void bad_regions(void)
{
    static const uint64_t crooked[9] = {[8] = 64};
    struct verbena_region second;
    /* Its last byte is alone in a ninth page, for which the list needs a second line. */
    struct verbena_region_config bad, good = {
        .key = 1,
        .address = 4095,
        .length = 7 * 4096 + 2,
        .bus = 4095,
        .page_count = 9,
        .page_list = board_dma_memory(VERBENA_PAGE_LIST_BYTES(7 * 4096 + 2)),
    };
#define REGISTER verbena_register(&hca, &region, &bad)
    REFUSED(length = 0, REGISTER, ARGUMENT);
    REFUSED(length = UINT64_C(1) << 48, REGISTER, ARGUMENT);
    REFUSED(length = (UINT64_C(1) << 48) - 1, REGISTER, SIZE);
    REFUSED(address = UINT64_MAX, REGISTER, ARGUMENT);
    REFUSED(access = 16, REGISTER, ARGUMENT);
    REFUSED(bus = 4096, REGISTER, ALIGNMENT);
    REFUSED(page_list.bytes = 127, REGISTER, SIZE);
    REFUSED(page_list.bus += 32, REGISTER, ALIGNMENT);
    REFUSED(page_list.cpu = NULL, REGISTER, ARGUMENT);
    REFUSED(pages = crooked, REGISTER, ALIGNMENT);
    bad.page_count = 8;
    EQUAL(REGISTER, VERBENA_ERR_SIZE);
    OK(verbena_register(&hca, &region, &good));
    REFUSED(key += VERBENA_PARAM_REGIONS, verbena_register(&hca, &second, &bad), IN_USE);
    OK(verbena_deregister(&region));
    EQUAL(verbena_deregister(&region), VERBENA_ERR_ARGUMENT);
    OK(verbena_register(&hca, &region, &bad));
}

static void bad_cqs(void)
{
    struct verbena_cq cq, second;
    struct verbena_completion completion;
    struct verbena_memory bad, good = board_dma_memory(VERBENA_CQ_RING_BYTES(32));
#define CREATE_CQ verbena_create_cq(&hca, &cq, 0, bad)
    REFUSED(bytes = VERBENA_CQ_RING_BYTES(8), CREATE_CQ, SIZE);
    REFUSED(bytes = VERBENA_CQ_RING_BYTES(24), CREATE_CQ, SIZE);
    REFUSED(bytes = VERBENA_CQ_RING_BYTES(65536), CREATE_CQ, SIZE);
    REFUSED(bus += 2048, CREATE_CQ, ALIGNMENT);
    EQUAL(verbena_create_cq(&hca, &cq, VERBENA_PARAM_CQS, good), VERBENA_ERR_ARGUMENT);
    OK(verbena_create_cq(&hca, &cq, 0, good));
    EQUAL(verbena_create_cq(&hca, &second, 0, good), VERBENA_ERR_IN_USE);
    EQUAL(verbena_poll(&cq, &completion, -1), VERBENA_ERR_ARGUMENT);
    OK(verbena_destroy_cq(&cq));
    EQUAL(verbena_poll(&cq, &completion, 1), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_arm(&cq, false), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_destroy_cq(&cq), VERBENA_ERR_ARGUMENT);
}

static void bad_qps(struct end *end)
{
    struct verbena_qp qp;
    struct verbena_qp_config bad, good = end->config;
    good.number++;
#define CREATE_QP verbena_create_qp(&hca, &qp, &bad)
    REFUSED(number = 1, CREATE_QP, ARGUMENT);
    REFUSED(number = 0xffffff, CREATE_QP, ARGUMENT);
    REFUSED(number += VERBENA_PARAM_QPS - 1, CREATE_QP, IN_USE);
    REFUSED(access = 16, CREATE_QP, ARGUMENT);
    REFUSED(receive_cq = NULL, CREATE_QP, ARGUMENT);
    REFUSED(send_ring.bytes--, CREATE_QP, SIZE);
    REFUSED(receive_ring.bus += 64, CREATE_QP, ALIGNMENT);
    REFUSED(reply_ring.bytes--, CREATE_QP, SIZE);
    REFUSED(reply_ring.bus += 64, CREATE_QP, ALIGNMENT);

    struct verbena_buffer receive = {0};
    struct verbena_send read = {.opcode = VERBENA_WR_OPCODE_RDMA_READ};
    good.unreliable = true;
    good.receive_ring = (struct verbena_memory){0};
    OK(verbena_create_qp(&hca, &qp, &good));
    EQUAL(verbena_post_receive(&qp, &receive, 1), VERBENA_ERR_SIZE);
    OK(verbena_flush(&qp));
    EQUAL(verbena_post_send(&qp, &read, 1), VERBENA_ERR_UNSUPPORTED);
    OK(verbena_destroy_qp(&qp));
    EQUAL(verbena_post_send(&qp, &read, 1), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_post_receive(&qp, &receive, 1), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_query(&qp, NULL), VERBENA_ERR_ARGUMENT);
    EQUAL(verbena_destroy_qp(&qp), VERBENA_ERR_ARGUMENT);
}

static void bad_connections(struct verbena_qp *qp)
{
    struct verbena_connection bad, good = to_peer();
#define CONNECT verbena_connect(qp, &bad)
    REFUSED(peer_qp = 0, CONNECT, ARGUMENT);
    REFUSED(mtu = 1500, CONNECT, ARGUMENT);
    REFUSED(mtu = 128, CONNECT, ARGUMENT);
    REFUSED(pkey = 0x8000, CONNECT, ARGUMENT);
    REFUSED(send_psn = 1 << 24, CONNECT, ARGUMENT);
    REFUSED(receive_psn = 1 << 24, CONNECT, ARGUMENT);
    REFUSED(reads_out = 65, CONNECT, ARGUMENT);
    REFUSED(reads_in = 65, CONNECT, ARGUMENT);
    REFUSED(timeout = 32, CONNECT, ARGUMENT);
    REFUSED(retries = 8, CONNECT, ARGUMENT);
    REFUSED(rnr_timer = 32, CONNECT, ARGUMENT);
    REFUSED(rnr_retries = 8, CONNECT, ARGUMENT);
#if VERBENA_PARAM_INFINIBAND
    REFUSED(peer_lid = 0, CONNECT, ARGUMENT);
    REFUSED(sl = 16, CONNECT, ARGUMENT);
#else
    REFUSED(peer_mac = 0, CONNECT, ARGUMENT);
    REFUSED(peer_gid = (struct verbena_gid){{0}}, CONNECT, ARGUMENT);
    REFUSED(gid_index = VERBENA_PARAM_GIDS, CONNECT, ARGUMENT);
#endif
    OK(verbena_connect(qp, &good));
    EQUAL(verbena_connect(qp, &good), VERBENA_ERR_STATE);
}

static void bad_sends(struct verbena_qp *qp)
{
    struct verbena_send bad, good = {.opcode = VERBENA_WR_OPCODE_ATOMIC_FETCH_AND_ADD, .local.length = 8};
#define POST_BOTH verbena_post_send(qp, (struct verbena_send[]){good, bad}, 2)
    REFUSED(local.length = 4, POST_BOTH, ARGUMENT);
    REFUSED(remote_address = 4, POST_BOTH, ALIGNMENT);
    REFUSED(opcode = VERBENA_WR_OPCODE_LOCAL_INV, POST_BOTH, UNSUPPORTED);
    good.opcode = VERBENA_WR_OPCODE_SEND;
    REFUSED(local.length = 0x80000001, POST_BOTH, ARGUMENT);
    OK(verbena_post_send(qp, NULL, 0));
    EQUAL(qp->sends.posted, 0);
}

void bad_arguments(void)
{
    static struct end end;
    open_port();
    bad_port();
    bad_regions();
    bad_cqs();
    make_end(&end, OWN_QP, EVERYTHING, ENTRIES);
    bad_qps(&end);
    struct verbena_send send = {.opcode = VERBENA_WR_OPCODE_SEND};
    EQUAL(verbena_post_send(&end.qp, &send, 1), VERBENA_ERR_STATE);
    bad_connections(&end.qp);
    bad_sends(&end.qp);
    EQUAL(verbena_destroy_cq(&end.cq), VERBENA_ERR_IN_USE);
    OK(verbena_destroy_qp(&end.qp));
    OK(verbena_destroy_cq(&end.cq));
}

/* Prints what comes of each thing that a build may lack. */
void left_out(void)
{
#if !VERBENA_PARAM_INFINIBAND
    static struct end end;
    open_port();
    make_end(&end, OWN_QP, 0, ENTRIES);
    struct verbena_connection connection = to_peer();
    OK(verbena_connect(&end.qp, &connection));
    struct verbena_send send = {.opcode = VERBENA_WR_OPCODE_SEND};
    struct verbena_send add = {.opcode = VERBENA_WR_OPCODE_ATOMIC_FETCH_AND_ADD, .local.length = 8};
    board_print(verbena_error_name(verbena_post_send(&end.qp, &send, 1)));
    board_print(verbena_error_name(verbena_post_receive(&end.qp, &send.local, 1)));
    board_print(verbena_error_name(verbena_post_send(&end.qp, &add, 1)));
    board_print(verbena_error_name(verbena_set_gid(&hca, 0, (struct verbena_gid){{0xfd}}, 0)));
#endif
}

void link_down(void)
{
#if VERBENA_PARAM_INFINIBAND
    OK(verbena_open(&hca, &board_platform));
    board_print(verbena_error_name(verbena_activate(&hca, 1)));
    board_print(verbena_error_name(verbena_activate(&hca, 1)));
#endif
}
