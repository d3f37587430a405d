// What the tests' verbs programs share. A check that fails names its line, and ends the program.
#pragma once

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s (%m)\n", __FILE__, __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == 0)
#define REFUSED(call, cause) (errno = 0, CHECK(!(call) && errno == (cause)))

enum { BYTES = 1 << 16, QKEY = 0x1234, GRH = 40, BLANK = 0xEE };
enum { EVERY_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                      IBV_ACCESS_REMOTE_ATOMIC };

// A context with one QP and one region.
struct end {
    struct ibv_context *context;
    struct ibv_comp_channel *channel;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint8_t *bytes;
};

struct card {
    struct ibv_ah_attr path;
    uint32_t qp_num, rkey;
    uint64_t address;
};

static int gid_index, timeout = 20, retries = 7;

static inline struct ibv_qp *new_qp(struct end *end, enum ibv_qp_type type, struct ibv_srq *srq) {
    struct ibv_qp_init_attr init = {
        .send_cq = end->cq, .recv_cq = end->cq, .srq = srq, .cap = {32, 16, 4, 4, 64}, .qp_type = type};
    struct ibv_qp *qp = ibv_create_qp(end->pd, &init);
    CHECK(qp);
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = EVERY_ACCESS};
    int rights = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights));
    return qp;
}

static inline struct end open_end(enum ibv_qp_type type) {
    struct end end;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && (end.context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    CHECK(end.pd = ibv_alloc_pd(end.context));
    CHECK(end.channel = ibv_create_comp_channel(end.context));
    CHECK(end.cq = ibv_create_cq(end.context, 16, "mine", end.channel, 0));
    end.bytes = memset((uint8_t *)malloc(BYTES + 8) + 8, BLANK, BYTES);
    CHECK(end.mr = ibv_reg_mr(end.pd, end.bytes, BYTES, EVERY_ACCESS));
    end.qp = new_qp(&end, type, NULL);
    return end;
}

static inline struct card card_of(struct end *end) {
    struct ibv_port_attr port;
    OK(ibv_query_port(end->context, 1, &port));
    struct card card = {{.dlid = port.lid, .port_num = 1}, end->qp->qp_num, end->mr->rkey, (uintptr_t)end->bytes};
    card.path.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET || gid_index < 0;
    card.path.grh.sgid_index = gid_index < 0 ? 0 : gid_index;
    OK(ibv_query_gid(end->context, 1, card.path.grh.sgid_index, &card.path.grh.dgid));
    return card;
}

static inline void join(struct ibv_qp *qp, struct card peer) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR, .ah_attr = peer.path, .dest_qp_num = peer.qp_num, .path_mtu = IBV_MTU_1024,
        .rq_psn = 0x7FFFFFF0, .sq_psn = 0xFFFFF0, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
        .min_rnr_timer = 12, .timeout = timeout, .retry_cnt = retries, .rnr_retry = 7};
    int rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
              IBV_QP_MIN_RNR_TIMER;
    int rts = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    bool rc = qp->qp_type == IBV_QPT_RC;
    OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (rc ? rtr : 0)));
    attr.qp_state = IBV_QPS_RTS;
    OK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (rc ? rts : 0)));
}

static inline struct ibv_sge part(struct end *end, size_t offset, size_t length) {
    return (struct ibv_sge){(uintptr_t)end->bytes + offset, length, end->mr->lkey};
}

static inline struct ibv_wc next_completion(struct end *end) {
    struct ibv_wc wc;
    int count;
    while (!(count = ibv_poll_cq(end->cq, 1, &wc))) {}
    CHECK(count == 1);
    return wc;
}

static inline struct ibv_wc next_success(struct end *end) {
    struct ibv_wc wc = next_completion(end);
    CHECK(wc.status == IBV_WC_SUCCESS);
    return wc;
}

static inline void post(struct end *end, struct ibv_send_wr wr, struct ibv_sge sge) {
    struct ibv_send_wr *bad;
    if (!wr.sg_list) wr.sg_list = &sge, wr.num_sge = 1;
    wr.send_flags |= IBV_SEND_SIGNALED;
    OK(ibv_post_send(end->qp, &wr, &bad));
}

static inline void expect(struct end *end, struct ibv_sge sge) {
    struct ibv_recv_wr wr = {.wr_id = sge.addr, .sg_list = &sge, .num_sge = 1}, *bad;
    OK(ibv_post_recv(end->qp, &wr, &bad));
}

static inline struct ibv_send_wr rdma(enum ibv_wr_opcode opcode, struct card peer, size_t offset) {
    return (struct ibv_send_wr){.opcode = opcode, .wr.rdma = {peer.address + offset, peer.rkey}};
}

static inline bool readable(int descriptor, int wait_ms) {
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, wait_ms) == 1;
}

static inline struct ibv_async_event next_event(struct end *end) {
    struct ibv_async_event event;
    do {
        CHECK(readable(end->context->async_fd, -1));
        OK(ibv_get_async_event(end->context, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type == IBV_EVENT_COMM_EST);
    return event;
}

// No two seeds, and no two nearby places, give the same run of bytes.
static inline uint8_t pattern(unsigned seed, size_t at) { return (seed * 77773u + at) * 2654435761u >> 21; }

static inline void fill(uint8_t *bytes, size_t length, unsigned seed) {
    for (size_t at = 0; at < length; at++) bytes[at] = pattern(seed, at);
}

static inline bool holds(const uint8_t *bytes, size_t length, unsigned seed) {
    for (size_t at = 0; at < length; at++)
        if (bytes[at] != pattern(seed, at)) return false;
    return true;
}

struct scene {
    const char *name;
    void (*play)(void);
};

static inline int play(const struct scene *scenes, const char *name) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (; strcmp(scenes->name, name); scenes++) CHECK(scenes[1].name);
    scenes->play();
    return 0;
}
