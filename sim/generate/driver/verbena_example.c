/* From reset to first data: a SEND, a WRITE and a READ on one RC QP, and then a SEND from the peer.
 *
 * Link it with verbena_driver.c and with a file of yours that defines the four board_ names. The peer must already
 * have a QP that is connected to this one, a receive posted, and a region that allows WRITEs and READs.
 */
#include "verbena_driver.h"

extern const struct verbena_platform board_platform;
struct verbena_memory board_dma_memory(size_t bytes); /* On a 4 KiB boundary of the bus. */
void board_sleep_us(unsigned microseconds);
void board_print(const char *line);

/* What the two ends have agreed on, beside the addresses below. Both start at PSN 0, with an MTU of 1,024. */
enum { OWN_QP = 0x11, OWN_KEY = 0x1111, OWN_ADDRESS = 0x10000 };
enum { PEER_QP = 0x22, PEER_KEY = 0x2222, PEER_ADDRESS = 0x20000 };

/* The region has three parts, which share no line of the cache. */
enum { PART = 256, OUTGOING = 0, READ_BACK = PART, INCOMING = 2 * PART, REGION_BYTES = 3 * PART };

static const char greeting[] = "hello from C";

static struct verbena_hca hca;
static struct verbena_region region;
static struct verbena_cq send_cq, receive_cq;
static struct verbena_qp qp;
static struct verbena_memory data;

#define CHECK(call)                                      \
    do {                                                 \
        int error = (call);                              \
        if (error < 0) {                                 \
            board_print(#call);                          \
            board_print(verbena_error_name(error));      \
            return error;                                \
        }                                                \
    } while (0)

static struct verbena_buffer part(unsigned offset, uint32_t length)
{
    return (struct verbena_buffer){.address = OWN_ADDRESS + offset, .length = length, .key = OWN_KEY};
}

static int set_up(void)
{
    CHECK(verbena_open(&hca, &board_platform));
    struct verbena_connection connection = verbena_default_connection();
    connection.peer_qp = PEER_QP;
#if VERBENA_PARAM_INFINIBAND
    CHECK(verbena_activate(&hca, 1));
    connection.peer_lid = 2;
#else
    CHECK(verbena_set_mac(&hca, 0x020000000001));
    CHECK(verbena_set_gid(&hca, 0, verbena_ipv4(10, 0, 0, 1), 0));
    connection.peer_mac = 0x020000000002;
    connection.peer_gid = verbena_ipv4(10, 0, 0, 2);
#endif

    data = board_dma_memory(REGION_BYTES);
    struct verbena_region_config region_config = {
        .key = OWN_KEY,
        .access = VERBENA_ACCESS_LOCAL_WRITE,
        .address = OWN_ADDRESS,
        .length = REGION_BYTES,
        .bus = data.bus,
        .page_list = board_dma_memory(VERBENA_PAGE_LIST_BYTES(REGION_BYTES)),
    };
    CHECK(verbena_register(&hca, &region, &region_config));

    CHECK(verbena_create_cq(&hca, &send_cq, 0, board_dma_memory(VERBENA_CQ_RING_BYTES(16))));
    CHECK(verbena_create_cq(&hca, &receive_cq, 1, board_dma_memory(VERBENA_CQ_RING_BYTES(16))));
    struct verbena_qp_config qp_config = {
        .number = OWN_QP,
        .send_cq = &send_cq,
        .receive_cq = &receive_cq,
        .send_ring = board_dma_memory(VERBENA_WORK_RING_BYTES(16)),
        .receive_ring = board_dma_memory(VERBENA_WORK_RING_BYTES(16)),
    };
    CHECK(verbena_create_qp(&hca, &qp, &qp_config));
    return verbena_connect(&qp, &connection);
}

/* Waits for one request to succeed, and lets the CPU see the data that it brought. */
static int finish(struct verbena_cq *cq)
{
    for (long waited_us = 0; waited_us < 2000000; waited_us++) {
        struct verbena_completion completion;
        int count = verbena_poll(cq, &completion, 1);
        CHECK(count);
        if (count) {
            board_platform.from_device(board_platform.user, data.cpu, data.bytes);
            if (completion.status == VERBENA_WC_STATUS_SUCCESS) return VERBENA_OK;
            board_print("the request completed in error");
            return VERBENA_ERR_STATE;
        }
        board_sleep_us(1);
    }
    return VERBENA_ERR_TIMEOUT;
}

static int transfer(enum verbena_wr_opcode opcode, struct verbena_buffer local)
{
    struct verbena_send send = {
        .opcode = opcode, .local = local, .remote_address = PEER_ADDRESS, .remote_key = PEER_KEY};
    CHECK(verbena_post_send(&qp, &send, 1));
    return finish(&send_cq);
}

int main(void)
{
    CHECK(set_up());
    char *text = (char *)data.cpu;
    for (size_t at = 0; at < REGION_BYTES; at++) text[at] = at < sizeof greeting ? greeting[at] : '\0';
    board_platform.to_device(board_platform.user, data.cpu, data.bytes);

    struct verbena_buffer incoming = part(INCOMING, PART - 1); /* Its last byte stays 0, and ends the text. */
    CHECK(verbena_post_receive(&qp, &incoming, 1));

    CHECK(transfer(VERBENA_WR_OPCODE_SEND, part(OUTGOING, sizeof greeting)));
    CHECK(transfer(VERBENA_WR_OPCODE_RDMA_WRITE, part(OUTGOING, sizeof greeting)));
    CHECK(transfer(VERBENA_WR_OPCODE_RDMA_READ, part(READ_BACK, sizeof greeting)));
    board_print(text + READ_BACK);

    CHECK(finish(&receive_cq));
    board_print(text + INCOMING);

    CHECK(verbena_destroy_qp(&qp));
    CHECK(verbena_destroy_cq(&send_cq));
    CHECK(verbena_destroy_cq(&receive_cq));
    CHECK(verbena_deregister(&region));
    return 0;
}
