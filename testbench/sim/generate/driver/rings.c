/* Scenes between two QPs of one HCA: rings that fill and wrap, work that fails, and events. */
#include "rig.h"

static struct end a, b;

static void set_up(unsigned entries)
{
    open_port();
    register_memory(4096);
    make_end(&a, OWN_QP, VERBENA_ACCESS_REMOTE_WRITE, entries);
    make_end(&b, PEER_QP, VERBENA_ACCESS_REMOTE_WRITE, entries);
    join(&a, &b);
}

static struct verbena_send write_with(uint32_t key)
{
    return (struct verbena_send){
        .opcode = VERBENA_WR_OPCODE_RDMA_WRITE,
        .local = buffer(0, 8),
        .remote_address = OWN_ADDRESS + 8,
        .remote_key = key,
    };
}

void full_rings(void)
{
    set_up(ENTRIES);
    struct verbena_send writes[ENTRIES + 1];
    for (unsigned each = 0; each <= ENTRIES; each++) {
        writes[each] = write_with(OWN_KEY);
        writes[each].unsignaled = each != 9 && each != ENTRIES - 1;
    }
    EQUAL(verbena_post_send(&a.qp, writes, ENTRIES + 1), VERBENA_ERR_SIZE);
    for (uint32_t first = 0; first < 3 * ENTRIES; first += ENTRIES) {
        OK(verbena_post_send(&a.qp, writes, ENTRIES - 1));
        EQUAL(verbena_post_send(&a.qp, writes, 2), VERBENA_ERR_FULL);
        OK(verbena_post_send(&a.qp, &writes[ENTRIES - 1], 1));
        board_sleep_us(30);
        EQUAL(verbena_post_send(&a.qp, writes, 1), VERBENA_ERR_FULL); /* Done, but not polled. */
        expect_completion(&a, false, first + 9, VERBENA_WC_STATUS_SUCCESS);
        EQUAL(a.qp.sends.finished, first + 10);
        EQUAL(verbena_post_send(&a.qp, writes, 11), VERBENA_ERR_FULL);
        expect_completion(&a, false, first + ENTRIES - 1, VERBENA_WC_STATUS_SUCCESS);
    }
    expect_silence(&a);
    EQUAL(verbena_read_counter(&hca, VERBENA_COUNTER_RX_WRITE_REQUESTS), 3 * ENTRIES);

    struct verbena_buffer receives[ENTRIES] = {{0}};
    struct verbena_send send = {.opcode = VERBENA_WR_OPCODE_SEND};
    OK(verbena_post_receive(&b.qp, receives, ENTRIES));
    EQUAL(verbena_post_receive(&b.qp, receives, 1), VERBENA_ERR_FULL);
    OK(verbena_post_send(&a.qp, &send, 1));
    expect_completion(&b, true, 0, VERBENA_WC_STATUS_SUCCESS);
    EQUAL(verbena_post_receive(&b.qp, receives, 2), VERBENA_ERR_FULL);
    OK(verbena_post_receive(&b.qp, receives, 1));
}

/* Takes the indices of a send ring, a receive ring and a CQ past 2^16. Each SEND carries its own number. */
void wrap(void)
{
    enum { BATCH = 100, MESSAGES = 660 * BATCH, RING = 512 };
    set_up(RING);
    struct verbena_buffer receives[BATCH] = {{0}};
    struct verbena_send sends[BATCH];
    struct verbena_completion done[RING];
    uint32_t received = 0;
    for (uint32_t rounds = 0; a.qp.sends.finished < MESSAGES || received < MESSAGES; rounds++) {
        EQUAL(rounds < 10 + received / 10, true); /* It has not stalled. */
        while (verbena_post_receive(&b.qp, receives, BATCH) != VERBENA_ERR_FULL) continue;
        for (uint32_t first; (first = a.qp.sends.posted) < MESSAGES && first + BATCH <= b.qp.receives.posted;) {
            for (uint32_t each = 0; each < BATCH; each++)
                sends[each] = (struct verbena_send){
                    .opcode = VERBENA_WR_OPCODE_SEND_WITH_IMM,
                    .immediate = first + each,
                    .unsignaled = each < BATCH - 1,
                };
            if (verbena_post_send(&a.qp, sends, BATCH) == VERBENA_ERR_FULL) break;
        }
        board_sleep_us(10);
        for (int each = 0, count = verbena_poll(&b.cq, done, RING); each != count; each++, received++) {
            EQUAL(done[each].status, VERBENA_WC_STATUS_SUCCESS);
            EQUAL(done[each].index, received);
            EQUAL(done[each].immediate, received);
        }
        uint32_t finished = a.qp.sends.finished;
        for (int each = 0, count = verbena_poll(&a.cq, done, RING); each != count; each++) {
            EQUAL(done[each].status, VERBENA_WC_STATUS_SUCCESS);
            EQUAL(done[each].index, (finished += BATCH) - 1);
        }
    }
    EQUAL(received, MESSAGES);
    EQUAL(verbena_read_counter(&hca, VERBENA_COUNTER_CQ_OVERFLOW), 0);
}

static struct verbena_event next_event(enum verbena_event_kind kind)
{
    struct verbena_event event;
    EQUAL(verbena_next_event(&hca, &event), 1);
    EQUAL(event.kind, kind);
    return event;
}

static void expect_failed(struct end *end, enum verbena_cause wanted)
{
    enum verbena_cause cause;
    EQUAL(verbena_query(&end->qp, &cause), VERBENA_QP_STATE_ERR);
    EQUAL(cause, wanted);
}

/* The same numbers and memory again. */
static void start_afresh(void)
{
    OK(verbena_destroy_qp(&a.qp));
    OK(verbena_destroy_qp(&b.qp));
    OK(verbena_create_qp(&hca, &a.qp, &a.config));
    OK(verbena_create_qp(&hca, &b.qp, &b.config));
    join(&a, &b);
}

void failures(void)
{
    set_up(ENTRIES);
    struct verbena_send writes[] = {write_with(OWN_KEY), write_with(OWN_KEY + 1), write_with(OWN_KEY)};
    writes[0].unsignaled = writes[1].unsignaled = writes[2].unsignaled = true;
    OK(verbena_post_send(&a.qp, writes, 3));
    expect_completion(&a, false, 1, VERBENA_WC_STATUS_REM_ACCESS_ERR);
    expect_completion(&a, false, 2, VERBENA_WC_STATUS_WR_FLUSH_ERR);
    expect_failed(&a, VERBENA_CAUSE_SEND_ERROR);
    expect_failed(&b, VERBENA_CAUSE_REMOTE_ACCESS);
    struct verbena_event event = next_event(VERBENA_EVENT_KIND_QP_FAILED);
    EQUAL(event.qp == &b.qp && !event.cq, true);
    EQUAL(event.cause, VERBENA_CAUSE_REMOTE_ACCESS);

    /* Completions of the old QPs are left in the CQ, and must not pass for the new ones'. */
    OK(verbena_post_send(&a.qp, writes, 3));
    board_sleep_us(20);
    start_afresh();
    struct verbena_send write = write_with(OWN_KEY);
    OK(verbena_post_send(&a.qp, &write, 1));
    expect_completion(&a, false, 0, VERBENA_WC_STATUS_SUCCESS);
    expect_silence(&a);

    struct verbena_buffer receive = buffer(0, 8);
    OK(verbena_post_receive(&a.qp, &receive, 1));
    OK(verbena_flush(&a.qp));
    expect_completion(&a, true, 0, VERBENA_WC_STATUS_WR_FLUSH_ERR);
    expect_failed(&a, VERBENA_CAUSE_DRIVER);

    /* A QP without a reply ring refuses a READ, and does not reach for the ring to do so. */
    start_afresh();
    struct verbena_send read = write;
    read.opcode = VERBENA_WR_OPCODE_RDMA_READ;
    OK(verbena_post_send(&a.qp, &read, 1));
    expect_completion(&a, false, 0, VERBENA_WC_STATUS_REM_INV_REQ_ERR);

    start_afresh();
    OK(verbena_deregister(&region));
    OK(verbena_post_send(&a.qp, &write, 1));
    expect_completion(&a, false, 0, VERBENA_WC_STATUS_LOC_PROT_ERR);

    OK(verbena_post_send(&a.qp, &write, 1));
    board_sleep_us(20);
    OK(verbena_destroy_qp(&a.qp));
    expect_silence(&a);
    EQUAL(next_event(VERBENA_EVENT_KIND_QP_FAILED).qp == NULL, true);
}

static int events_after_a_send(bool solicited)
{
    struct verbena_buffer receive = buffer(0, 8);
    struct verbena_send send = {.opcode = VERBENA_WR_OPCODE_SEND, .solicited = solicited};
    OK(verbena_post_receive(&b.qp, &receive, 1));
    OK(verbena_post_send(&a.qp, &send, 1));
    board_sleep_us(20);
    board_print("sent");
    struct verbena_event event;
    int count = 0;
    for (; verbena_next_event(&hca, &event) == 1; count++) {
        EQUAL(event.kind, VERBENA_EVENT_KIND_COMPLETION);
        EQUAL(event.cq == &b.cq && !event.qp, true);
    }
    EQUAL(next_completion(&b).status, VERBENA_WC_STATUS_SUCCESS);
    return count;
}

void events(void)
{
    set_up(ENTRIES);
    EQUAL(events_after_a_send(true), 0);
    OK(verbena_arm(&b.cq, false));
    EQUAL(events_after_a_send(false), 1);
    EQUAL(events_after_a_send(false), 0);
    OK(verbena_arm(&b.cq, true));
    EQUAL(events_after_a_send(false), 0);
    EQUAL(events_after_a_send(true), 1);
}
