/* Scenes with a peer under the Python driver. */
#include <stdio.h>

#include "rig.h"

/* The region of `operations` starts inside its first page, and has a part for each message. */
enum { PAGE = 4096, START = 0x123, PART = 3000, PARTS = 9, PAGES = (START + PARTS * PART) / PAGE + 1 };
enum { LENGTH = 2501, IMMEDIATE = 0x01020304 };
enum { SENT, WRITTEN, READ, OLD_VALUES, RECEIVED, PEER_WROTE, PEER_READS, PEER_ADDS, SPARE };

static struct verbena_memory pages[PAGES];

static uint8_t *byte_of(unsigned part, unsigned at)
{
    unsigned offset = START + part * PART + at;
    return (uint8_t *)pages[offset / PAGE].cpu + offset % PAGE;
}

static struct verbena_buffer part_of(unsigned part, uint32_t length)
{
    return buffer(START + part * PART, length);
}

/* As in test_driver.py. */
static uint8_t pattern(unsigned seed, unsigned at)
{
    return (uint8_t)(seed * 31 + at * 7 + at / 256);
}

static void expect_part(unsigned part)
{
    for (unsigned page = 0; page < PAGES; page++) board_platform.from_device(NULL, pages[page].cpu, PAGE);
    for (unsigned at = 0; at < PART; at++) EQUAL(*byte_of(part, at), at < LENGTH ? pattern(part, at) : 0);
}

static uint64_t number_in(unsigned part, unsigned at)
{
    uint64_t number = 0;
    for (unsigned byte = 8; byte--;) number = number << 8 | *byte_of(part, at + byte);
    return number;
}

static void register_scattered_pages(void)
{
    uint64_t addresses[PAGES];
    for (unsigned page = 0; page < PAGES; page++) {
        pages[page] = board_dma_memory(PAGE);
        addresses[page] = pages[page].bus;
        memset(pages[page].cpu, 0, PAGE);
    }
    for (unsigned at = 0; at < LENGTH; at++) {
        *byte_of(SENT, at) = pattern(SENT, at);
        *byte_of(WRITTEN, at) = pattern(WRITTEN, at);
        *byte_of(PEER_READS, at) = pattern(PEER_READS, at);
    }
    for (unsigned page = 0; page < PAGES; page++) board_platform.to_device(NULL, pages[page].cpu, PAGE);
    struct verbena_region_config config = {
        .key = OWN_KEY,
        .pd = PD,
        .access = EVERYTHING,
        .address = OWN_ADDRESS + START,
        .length = PARTS * PART,
        .pages = addresses,
        .page_count = PAGES,
        .page_list = board_dma_memory(VERBENA_PAGE_LIST_BYTES(PARTS * PART)),
    };
    OK(verbena_register(&hca, &region, &config));
}

static void perform(struct end *end, struct verbena_send send, enum verbena_wc_opcode opcode)
{
    uint32_t index = end->qp.sends.posted;
    send.remote_address += PEER_ADDRESS;
    send.remote_key = PEER_KEY;
    OK(verbena_post_send(&end->qp, &send, 1));
    struct verbena_completion completion = next_completion(end);
    EQUAL(completion.status, VERBENA_WC_STATUS_SUCCESS);
    EQUAL(completion.receive, false);
    EQUAL(completion.index, index);
    EQUAL(completion.opcode, opcode);
    EQUAL(completion.length, send.local.length);
}

static void expect_receive(struct end *end, enum verbena_wc_opcode opcode, uint32_t length, uint32_t immediate)
{
    struct verbena_completion completion = next_completion(end);
    EQUAL(completion.status, VERBENA_WC_STATUS_SUCCESS);
    EQUAL(completion.receive, true);
    EQUAL(completion.opcode, opcode);
    EQUAL(completion.length, length);
    EQUAL(completion.has_immediate, immediate != 0);
    EQUAL(completion.immediate, immediate);
}

static void read_and_do_atomics(struct end *end)
{
    struct verbena_send read = {
        .opcode = VERBENA_WR_OPCODE_RDMA_READ, .local = part_of(READ, LENGTH), .remote_address = READ * PART};
    struct verbena_send add = {
        .opcode = VERBENA_WR_OPCODE_ATOMIC_FETCH_AND_ADD,
        .local = part_of(OLD_VALUES, 8),
        .remote_address = OLD_VALUES * PART,
        .swap_or_add = UINT64_C(0x1000000000000001),
    };
    struct verbena_send swap = add;
    swap.opcode = VERBENA_WR_OPCODE_ATOMIC_CMP_AND_SWP;
    swap.local.address += 8;
    swap.compare = UINT64_C(0x1000000000000008);
    swap.swap_or_add = UINT64_C(0x1122334455667788);
    perform(end, add, VERBENA_WC_OPCODE_FETCH_ADD);
    perform(end, swap, VERBENA_WC_OPCODE_COMP_SWAP);
    perform(end, read, VERBENA_WC_OPCODE_RDMA_READ);
    expect_part(READ);
    EQUAL(number_in(OLD_VALUES, 0), 7);
    EQUAL(number_in(OLD_VALUES, 8), swap.compare);
}

void operations(void)
{
    static struct end end;
    open_port();
    register_scattered_pages();
    make_end(&end, OWN_QP, EVERYTHING, ENTRIES);
    EQUAL(verbena_query(&end.qp, NULL), VERBENA_QP_STATE_INIT);
    struct verbena_buffer receives[] = {part_of(RECEIVED, PART), part_of(SPARE, 0), part_of(SPARE, 0)};
    OK(verbena_post_receive(&end.qp, receives, 3));
    struct verbena_connection connection = to_peer();
    OK(verbena_connect(&end.qp, &connection));
    EQUAL(verbena_query(&end.qp, NULL), VERBENA_QP_STATE_RTS);

    struct verbena_send send = {.opcode = VERBENA_WR_OPCODE_SEND, .local = part_of(SENT, LENGTH)};
    struct verbena_send write = {
        .opcode = VERBENA_WR_OPCODE_RDMA_WRITE, .local = part_of(WRITTEN, LENGTH), .remote_address = WRITTEN * PART};
    struct verbena_send send_number = {.opcode = VERBENA_WR_OPCODE_SEND_WITH_IMM, .immediate = IMMEDIATE};
    struct verbena_send write_number = {.opcode = VERBENA_WR_OPCODE_RDMA_WRITE_WITH_IMM, .immediate = IMMEDIATE + 1};
    perform(&end, send, VERBENA_WC_OPCODE_SEND);
    perform(&end, write, VERBENA_WC_OPCODE_RDMA_WRITE);
    perform(&end, send_number, VERBENA_WC_OPCODE_SEND);
    perform(&end, write_number, VERBENA_WC_OPCODE_RDMA_WRITE);
    if (!option("uc")) read_and_do_atomics(&end);
    board_print("the peer's turn");

    expect_receive(&end, VERBENA_WC_OPCODE_RECV, LENGTH, 0);
    expect_receive(&end, VERBENA_WC_OPCODE_RECV, 0, IMMEDIATE + 2);
    expect_receive(&end, VERBENA_WC_OPCODE_RECV_RDMA_WITH_IMM, LENGTH, IMMEDIATE + 3);
    expect_part(RECEIVED);
    expect_part(PEER_WROTE);
    EQUAL(number_in(PEER_ADDS, 5), option("uc") ? 0 : 0x99); /* The first aligned word. */
    EQUAL(verbena_read_counter(&hca, VERBENA_COUNTER_RX_READ_REQUESTS), !option("uc"));
#if VERBENA_PARAM_INFINIBAND
    int64_t arrived = verbena_read_port_counter(&hca, VERBENA_PORT_COUNTER_PORT_RCV_PACKETS);
#else
    int64_t arrived = verbena_read_port_counter(&hca, VERBENA_LINK_COUNTER_RX_FRAMES);
#endif
    EQUAL(arrived, verbena_read_counter(&hca, VERBENA_COUNTER_RCVD_PKTS));
}

/* Writes the bytes on both sides of a boundary between two pages of 2 MiB. */
void huge_pages(void)
{
    enum { HUGE_PAGE = 1 << 21, BYTES = HUGE_PAGE + 2 * PAGE };
    static struct end end;
    open_port();
    struct verbena_memory memory = board_dma_memory(BYTES);
    struct verbena_region_config config = {
        .key = OWN_KEY,
        .pd = PD,
        .address = memory.bus + PAGE,
        .length = BYTES - PAGE,
        .huge = true,
        .bus = memory.bus + PAGE,
        .page_list = board_dma_memory(VERBENA_PAGE_LINE_BYTES),
    };
    OK(verbena_register(&hca, &region, &config));
    size_t start = PAGE + HUGE_PAGE - config.bus % HUGE_PAGE - LENGTH / 2;
    uint8_t *bytes = (uint8_t *)memory.cpu + start;
    for (unsigned at = 0; at < LENGTH; at++) bytes[at] = pattern(WRITTEN, at);
    board_platform.to_device(NULL, bytes, LENGTH);

    make_end(&end, OWN_QP, 0, ENTRIES);
    struct verbena_connection connection = to_peer();
    OK(verbena_connect(&end.qp, &connection));
    struct verbena_send write = {
        .opcode = VERBENA_WR_OPCODE_RDMA_WRITE, .local = {memory.bus + start, LENGTH, OWN_KEY}};
    perform(&end, write, VERBENA_WC_OPCODE_RDMA_WRITE);
}

/* The peer floods priority 3 while this host's memory is stuck, and is then sent a WRITE on that priority. */
void lossless(void)
{
#if !VERBENA_PARAM_INFINIBAND
    static struct end end;
    open_port();
    if (!option("lossy")) OK(verbena_set_lossless(&hca, 3, 30592));
    register_memory(1 << 18);
    make_end(&end, OWN_QP, VERBENA_ACCESS_REMOTE_WRITE, ENTRIES);
    struct verbena_connection connection = to_peer();
    connection.traffic_class = 26 << 2;
    connection.mtu = 4096;
    OK(verbena_connect(&end.qp, &connection));
    board_print("ready");
    perform(&end, (struct verbena_send){.opcode = VERBENA_WR_OPCODE_RDMA_WRITE}, VERBENA_WC_OPCODE_RDMA_WRITE);
#endif
}

/* For 1, 2, 4 and so on up to 64 WRITEs outstanding: comes up to speed, and prints on each side of many more. */
void window(void)
{
    enum { MOST = 64, BYTES = 4096 };
    static struct end end;
    open_port();
    register_memory(BYTES);
    make_end(&end, OWN_QP, 0, MOST);
    struct verbena_connection connection = to_peer();
    connection.mtu = 4096;
    OK(verbena_connect(&end.qp, &connection));
    struct verbena_send write = {
        .opcode = VERBENA_WR_OPCODE_RDMA_WRITE,
        .local = buffer(0, BYTES),
        .remote_address = PEER_ADDRESS,
        .remote_key = PEER_KEY,
    };
    const struct verbena_work_ring *sends = &end.qp.sends;
    for (uint32_t outstanding = 1; outstanding <= MOST; outstanding *= 2) {
        uint32_t first = sends->finished + 2 * outstanding, last = first + 4 * outstanding;
        while (sends->finished < last) {
            while (sends->posted - sends->finished < outstanding) OK(verbena_post_send(&end.qp, &write, 1));
            struct verbena_completion completion;
            if (!verbena_poll(&end.cq, &completion, 1)) {
                board_sleep_ns(20);
                continue;
            }
            EQUAL(completion.status, VERBENA_WC_STATUS_SUCCESS);
            if (sends->finished != first && sends->finished != last) continue;
            char line[32];
            snprintf(line, sizeof line, "%u %u", (unsigned)outstanding, (unsigned)sends->finished * BYTES);
            board_print(line);
        }
    }
}
