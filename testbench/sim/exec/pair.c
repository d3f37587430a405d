// Scenes for two processes: `pair SCENE first|second GID_INDEX`. Standard input is a socket to the other.
// A GID index of -1 asks for a GRH on InfiniBand.
#include "common.h"

enum { AT = 4001, ELSEWHERE = 30003 };

static bool first;

static void meet(void) { CHECK(write(0, "", 1) == 1 && read(0, &(char){0}, 1) == 1); }

static struct card introduce(struct end *end) {
    struct card card = card_of(end);
    CHECK(write(0, &card, sizeof card) == sizeof card && read(0, &card, sizeof card) == sizeof card);
    join(end->qp, card);
    meet();
    return card;
}

// Checks that these bytes have arrived and no others, and blanks them again.
static void take(struct end *end, size_t offset, size_t length, unsigned seed) {
    CHECK(holds(end->bytes + offset, length, seed));
    memset(end->bytes + offset, BLANK, length);
    for (size_t at = 0; at < BYTES; at++) CHECK(end->bytes[at] == BLANK);
}

static void sizes(struct end *end, struct card peer) {
    static const unsigned lengths[] = {0, 1, 3, 1023, 1025, 20000};
    for (const unsigned *each = lengths; each < lengths + sizeof lengths / sizeof *lengths; each++) {
        unsigned length = *each;
        if (first) {
            struct ibv_send_wr write = rdma(IBV_WR_RDMA_WRITE_WITH_IMM, peer, AT);
            write.imm_data = htonl(length + 1);
            fill(end->bytes + 7, length, length);
            post(end, write, part(end, 7, length));
            CHECK(next_success(end).opcode == IBV_WC_RDMA_WRITE);
            take(end, 7, length, length);
            meet();
            post(end, rdma(IBV_WR_RDMA_READ, peer, ELSEWHERE), part(end, AT, length));
            CHECK(next_success(end).opcode == IBV_WC_RDMA_READ);
            post(end, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr_id = ~0ull}, part(end, AT, length));
            CHECK(next_success(end).wr_id == ~0ull);
            take(end, AT, length, length + 1);
        } else {
            expect(end, part(end, 0, 0));
            struct ibv_wc wc = next_success(end);
            CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.wc_flags == IBV_WC_WITH_IMM);
            CHECK(ntohl(wc.imm_data) == length + 1 && wc.byte_len == length && wc.qp_num == end->qp->qp_num);
            take(end, AT, length, length);
            fill(end->bytes + ELSEWHERE, length, length + 1);
            expect(end, part(end, 5, 25000));
            meet();
            wc = next_success(end);
            CHECK(wc.byte_len == length && !wc.wc_flags && wc.wr_id == (uintptr_t)end->bytes + 5);
            memset(end->bytes + ELSEWHERE, BLANK, length);
            take(end, 5, length, length + 1);
        }
    }
}

// The second has posted no receive yet, so this also waits out RNR NAKs.
static void gathered_and_inline(struct end *end) {
    if (first) {
        uint8_t whole[3000], unregistered[64];
        fill(whole, sizeof whole, 1);
        memcpy(end->bytes + 9000, whole, 1500);
        memcpy(end->bytes + 1, whole + 1500, 1500);
        struct ibv_sge halves[] = {part(end, 9000, 1500), part(end, 1, 1500)};
        post(end, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = halves, .num_sge = 2}, halves[0]);
        fill(unregistered, sizeof unregistered, 2);
        post(end, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE},
             (struct ibv_sge){(uintptr_t)unregistered, sizeof unregistered, 0});
        memset(unregistered, 0, sizeof unregistered);
        meet();
        next_success(end);
        next_success(end);
    } else {
        meet();
        for (unsigned seed = 1; seed <= 2; seed++) {
            expect(end, part(end, AT, 3000));
            CHECK(next_success(end).byte_len == (seed == 1 ? 3000 : 64));
            take(end, AT, seed == 1 ? 3000 : 64, seed);
        }
    }
}

static void atomics(struct end *end, struct card peer) {
    uint64_t *words = (uint64_t *)end->bytes;
    words[1] = 1ull << 40;
    meet();
    if (first) {
        struct ibv_send_wr wr = {
            .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {peer.address + 8, 5, 0, peer.rkey}};
        post(end, wr, part(end, 16, 8));
        wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, wr.wr.atomic.compare_add = words[1] + 5, wr.wr.atomic.swap = 99;
        post(end, wr, part(end, 24, 8));
        CHECK(next_success(end).opcode == IBV_WC_FETCH_ADD && next_success(end).opcode == IBV_WC_COMP_SWAP);
        CHECK(words[2] == words[1] && words[3] == words[1] + 5);
    } else {
        while (__atomic_load_n(&words[1], __ATOMIC_ACQUIRE) != 99) usleep(1000);  // With no verb.
    }
}

static void trespass(struct end *end, struct card peer) {
    if (first) {
        post(end, rdma(IBV_WR_RDMA_WRITE, peer, BYTES - 1), part(end, 0, 2));
        CHECK(next_completion(end).status == IBV_WC_REM_ACCESS_ERR);
    } else {
        struct ibv_async_event event = next_event(end);
        CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == end->qp);
        CHECK(end->bytes[BYTES - 1] == BLANK);
    }
}

static void connected(void) {
    struct end end = open_end(IBV_QPT_RC);
    struct card peer = introduce(&end);
    sizes(&end, peer);
    gathered_and_inline(&end);
    atomics(&end, peer);
    trespass(&end, peer);
}

// The second answers by the way that the completion tells.
static void datagrams(void) {
    struct end end = open_end(IBV_QPT_UD);
    expect(&end, part(&end, 0, GRH + 1000));
    struct card peer = introduce(&end);
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .wr.ud = {NULL, peer.qp_num, QKEY}};
    fill(end.bytes + AT, 1000, first);
    if (first) {
        CHECK(wr.wr.ud.ah = ibv_create_ah(end.pd, &peer.path));
        post(&end, wr, part(&end, AT, 1000));
    }
    struct ibv_wc wc = next_success(&end);
    if (wc.opcode == IBV_WC_SEND) wc = next_success(&end);
    CHECK(wc.src_qp == peer.qp_num && wc.slid == peer.path.dlid && wc.byte_len == GRH + 1000);
    CHECK(wc.wc_flags == (peer.path.is_global ? IBV_WC_GRH : 0) && holds(end.bytes + GRH, 1000, !first));
    if (!first) {
        CHECK(wr.wr.ud.ah = ibv_create_ah_from_wc(end.pd, &wc, (struct ibv_grh *)end.bytes, 1));
        post(&end, wr, part(&end, AT, 1000));
        next_success(&end);
    }
}

// The first writes until that fails, and prints the status. The test kills one of the two meanwhile.
static void stream(void) {
    timeout = 14, retries = 1;
    struct end end = open_end(IBV_QPT_RC);
    struct card peer = introduce(&end);
    if (!first) {
        while (__atomic_load_n(end.bytes, __ATOMIC_ACQUIRE) == BLANK) usleep(1000);
        puts("flowing");
        pause();
    }
    end.bytes[0] = 0;
    struct ibv_wc wc;
    do post(&end, rdma(IBV_WR_RDMA_WRITE, peer, 0), part(&end, 0, BYTES));
    while ((wc = next_completion(&end)).status == IBV_WC_SUCCESS);
    printf("%d\n", wc.status);
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    first = !strcmp(arguments[2], "first");
    gid_index = atoi(arguments[3]);
    static const struct scene scenes[] = {{"connected", connected}, {"datagrams", datagrams}, {"stream", stream}, {0}};
    return play(scenes, arguments[1]);
}
