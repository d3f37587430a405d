// Scenes for one process, whose QPs reach each other by the HCA's loopback: `alone SCENE`.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "common.h"

enum { PAGE = 4096, THREADS = 4, ROUNDS = 20 };

static struct end looped(struct card *self) {
    struct end end = open_end(IBV_QPT_RC);
    join(end.qp, *self = card_of(&end));
    return end;
}

static void copy(struct end *end, struct card self, unsigned seed) {
    fill(end->bytes, 100, seed);
    post(end, rdma(IBV_WR_RDMA_WRITE, self, 200), part(end, 0, 100));
    next_success(end);
    CHECK(holds(end->bytes + 200, 100, seed));
}

static void unsupported(void) {
    struct end end = open_end(IBV_QPT_RC);
    struct ibv_qp_init_attr init = {.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_XRC_SEND};
    REFUSED(ibv_create_qp(end.pd, &init), EOPNOTSUPP);
    REFUSED(ibv_create_cq_ex(end.context, &(struct ibv_cq_init_attr_ex){.cqe = 1}), EOPNOTSUPP);
    REFUSED(ibv_qp_to_qp_ex(end.qp), EOPNOTSUPP);
    REFUSED(ibv_alloc_mw(end.pd, IBV_MW_TYPE_1), EOPNOTSUPP);
    REFUSED(ibv_import_pd(end.context, 0), EOPNOTSUPP);
    REFUSED(ibv_reg_mr(end.pd, end.bytes, 1, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
    CHECK(ibv_resize_cq(end.cq, 100) == EOPNOTSUPP);
    CHECK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){0}, IBV_QP_ALT_PATH) == EOPNOTSUPP);
    CHECK(ibv_rereg_mr(end.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) == IBV_REREG_MR_ERR_INPUT);
    static const char *const others[] = {"rdma_create_event_channel", "mlx5dv_open_device", "efadv_create_qp_ex"};
    for (int each = 0; each < 3; each++) {
        void *(*function)(void *) = dlsym(RTLD_DEFAULT, others[each]);
        CHECK(function);
        REFUSED(function(end.context), EOPNOTSUPP);
    }
    CHECK(!strcmp(ibv_wc_status_str(IBV_WC_SUCCESS), "success"));
}

static void misuse(void) {
    struct end end = open_end(IBV_QPT_RC);
    CHECK(ibv_dealloc_pd(end.pd) == EBUSY && ibv_destroy_cq(end.cq) == EBUSY);
    CHECK(ibv_destroy_comp_channel(end.channel) == EBUSY);
    CHECK(ibv_query_port(end.context, 2, &(struct ibv_port_attr){0}) == EINVAL);
    CHECK(ibv_query_device(end.context, (void *)8) == EFAULT);
    REFUSED(ibv_create_cq(end.context, -1, NULL, NULL, 0), EINVAL);
    REFUSED(ibv_reg_mr(end.pd, end.bytes, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    struct ibv_qp_attr rtr = {.qp_state = IBV_QPS_RTR, .ah_attr = card_of(&end).path};
    CHECK(ibv_modify_qp(end.qp, &rtr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN) == EINVAL);
    CHECK(end.qp->state == IBV_QPS_INIT);

    // Of a list, those before the bad one are posted. A list with no end fills the ring.
    struct card self = card_of(&end);
    join(end.qp, self);
    struct ibv_send_wr second = {.num_sge = 5}, wr = rdma(IBV_WR_RDMA_WRITE, self, 0), *bad;
    wr.next = &second, wr.send_flags = IBV_SEND_SIGNALED, wr.wr_id = 7;
    CHECK(ibv_post_send(end.qp, &wr, &bad) == EINVAL && bad == &second && next_success(&end).wr_id == 7);
    struct ibv_recv_wr ring = {.next = &ring}, *refused;
    CHECK(ibv_post_recv(end.qp, &ring, &refused) == ENOMEM && refused == &ring);
    OK(ibv_close_device(end.context));
}

static void queries(void) {
    struct card self;
    struct end end = looped(&self);
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    OK(ibv_query_qp(end.qp, &attr, IBV_QP_STATE, &init));
    CHECK(attr.qp_state == IBV_QPS_RTS && attr.timeout == timeout && attr.path_mtu == IBV_MTU_1024);
    CHECK(!memcmp(&attr.ah_attr.grh.dgid, &self.path.grh.dgid, 16) && attr.dest_qp_num == self.qp_num);
    CHECK(init.send_cq == end.cq && !init.srq && init.cap.max_inline_data == 64 && init.qp_type == IBV_QPT_RC);
    struct ibv_gid_entry gids[8];
    CHECK(ibv_query_gid_table(end.context, gids, 8, 0) == 3 && gids[2].gid_type == IBV_GID_TYPE_ROCE_V1);
    CHECK(ibv_query_gid_table(end.context, gids, 2, 0) == -EINVAL);
    CHECK(ibv_query_gid_ex(end.context, 1, 3, gids, 0) == ENODATA);
    CHECK(ibv_get_pkey_index(end.context, 1, 0xFFFF) == 0 && ibv_get_pkey_index(end.context, 1, 1) == -1);
}

static void memory(void) {
    struct card self;
    struct end end = looped(&self);
    uint8_t *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(mprotect(pages + PAGE, PAGE, PROT_READ) || mprotect(pages + 2 * PAGE, PAGE, PROT_NONE));
    REFUSED(ibv_reg_mr(end.pd, pages, PAGE + 1, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    REFUSED(ibv_reg_mr(end.pd, pages, 2 * PAGE + 1, 0), EFAULT);
    REFUSED(ibv_reg_mr(end.pd, NULL, 1, 0), EFAULT);
    struct ibv_mr *mr = ibv_reg_mr_iova(end.pd, pages + 1, 2 * PAGE - 1, 0x5000, IBV_ACCESS_REMOTE_READ);
    CHECK(mr);
    struct ibv_qp_attr lavish = {.qp_access_flags = EVERY_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_RELAXED_ORDERING};
    CHECK(ibv_reg_mr(end.pd, pages, 1, lavish.qp_access_flags));
    OK(ibv_modify_qp(end.qp, &lavish, IBV_QP_ACCESS_FLAGS));
    fill(pages + 1, PAGE - 1, 3);
    struct ibv_send_wr read = rdma(IBV_WR_RDMA_READ, (struct card){.address = 0x5000, .rkey = mr->rkey}, 0);
    post(&end, read, part(&end, 0, PAGE));
    next_success(&end);
    CHECK(holds(end.bytes, PAGE - 1, 3) && !end.bytes[PAGE - 1]);
    OK(munmap(pages, PAGE));
    post(&end, read, part(&end, 0, PAGE));
    CHECK(next_completion(&end).status != IBV_WC_SUCCESS);
}

static void notifications(void) {
    struct card self;
    struct end end = looped(&self);
    struct ibv_cq *cq;
    void *mine;
    int descriptor = end.channel->fd;
    OK(fcntl(descriptor, F_SETFL, O_NONBLOCK) || ibv_req_notify_cq(end.cq, 0));
    CHECK(ibv_get_cq_event(end.channel, &cq, &mine) == -1 && errno == EAGAIN);
    post(&end, rdma(IBV_WR_RDMA_WRITE, self, 0), part(&end, 1, 1));
    CHECK(readable(descriptor, -1));
    OK(ibv_get_cq_event(end.channel, &cq, &mine));
    CHECK(cq == end.cq && !strcmp(mine, "mine") && !readable(descriptor, 0));
    ibv_ack_cq_events(cq, 1);

    // A completion from before the arming raises no event.
    OK(ibv_req_notify_cq(cq, 0));
    CHECK(!readable(descriptor, 100) && ibv_poll_cq(cq, 1, &(struct ibv_wc){0}) == 1);

    // An event that nobody has taken goes with its CQ.
    post(&end, rdma(IBV_WR_RDMA_WRITE, self, 0), part(&end, 1, 1));
    CHECK(readable(descriptor, -1));
    OK(ibv_destroy_qp(end.qp) || ibv_destroy_cq(cq));
    CHECK(!readable(descriptor, 0));
    OK(ibv_destroy_comp_channel(end.channel));
}

static void alarms(void) {
    struct end end = open_end(IBV_QPT_RC);
    struct ibv_srq *srq = ibv_create_srq(end.pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    CHECK(srq);
    end.qp = new_qp(&end, IBV_QPT_RC, srq);
    struct card self = card_of(&end);
    join(end.qp, self);
    struct ibv_srq_attr attr = {.srq_limit = 1};
    OK(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){0}, NULL) || ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
    post(&end, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(&end, 0, 0));
    struct ibv_async_event event = next_event(&end);
    CHECK(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq);
    CHECK(!ibv_query_srq(srq, &attr) && attr.srq_limit == 0);

    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    OK(ibv_modify_qp(end.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    CHECK(next_event(&end).event_type == IBV_EVENT_SQ_DRAINED);
    OK(ibv_modify_qp(end.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));

    for (int each = 0; each < end.cq->cqe; each++) post(&end, rdma(IBV_WR_RDMA_WRITE, self, 0), part(&end, 0, 0));
    event = next_event(&end);
    CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == end.cq);
    event = next_event(&end);
    CHECK(event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == end.qp);
    OK(ibv_destroy_qp(end.qp) || ibv_destroy_srq(srq));
}

static void multicast(void) {
    struct end end = open_end(IBV_QPT_UD);
    struct card group = card_of(&end);
    join(end.qp, group);
    CHECK(inet_pton(AF_INET6, "::ffff:239.1.2.3", &group.path.grh.dgid) == 1);
    OK(ibv_attach_mcast(end.qp, &group.path.grh.dgid, 0));
    expect(&end, part(&end, 0, GRH + 10));
    fill(end.bytes + 100, 10, 4);
    struct ibv_ah *ah = ibv_create_ah(end.pd, &group.path);
    post(&end, (struct ibv_send_wr){.opcode = IBV_WR_SEND, .wr.ud = {ah, 0xFFFFFF, QKEY}}, part(&end, 100, 10));
    CHECK(next_success(&end).opcode + next_success(&end).opcode == IBV_WC_SEND + IBV_WC_RECV);
    CHECK(holds(end.bytes + GRH, 10, 4));
    OK(ibv_destroy_ah(ah) || ibv_detach_mcast(end.qp, &group.path.grh.dgid, 0));
    CHECK(ibv_detach_mcast(end.qp, &group.path.grh.dgid, 0) == EINVAL);
}

static double now(void) {
    struct timespec time;
    OK(clock_gettime(CLOCK_MONOTONIC, &time));
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Only a timer can tell that this send has failed, and nothing shows that it is outstanding.
static void unanswered(void) {
    timeout = 12, retries = 1;
    struct end end = open_end(IBV_QPT_RC);
    struct card nobody = card_of(&end);
    nobody.qp_num = new_qp(&end, IBV_QPT_RC, NULL)->qp_num;
    join(end.qp, nobody);
    double start = now();
    OK(ibv_post_send(end.qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, NULL));
    CHECK(next_completion(&end).status == IBV_WC_RETRY_EXC_ERR);
    CHECK(now() - start > 4.096e-6 * (1 << timeout));  // A slow peer gets the real time that was meant.
}

// A timeout of hours ends soon, though other traffic never lets the fabric fall quiet.
static void bereft(void) {
    struct card self;
    struct end busy = looped(&self), end = open_end(IBV_QPT_RC);
    struct card gone = card_of(&end);
    gone.qp_num ^= 1 << 20;
    timeout = 31, retries = 0;
    join(end.qp, gone);
    post(&end, rdma(IBV_WR_RDMA_WRITE, gone, 0), part(&end, 0, 0));
    struct ibv_wc wc;
    for (unsigned round = 0; !ibv_poll_cq(end.cq, 1, &wc); round++) {
        CHECK(round < 500);
        copy(&busy, self, round);
    }
    CHECK(wc.status == IBV_WC_RETRY_EXC_ERR);
}

static void *copier(void *number) {
    struct card self;
    struct end end = looped(&self);
    for (unsigned round = 0; round < ROUNDS; round++) copy(&end, self, (uintptr_t)number * ROUNDS + round);
    return NULL;
}

static void *listener(void *end) { return ibv_get_async_event(end, &(struct ibv_async_event){0}) ? NULL : end; }

static void threads(void) {
    pthread_t blocked, busy[THREADS];
    OK(pthread_create(&blocked, NULL, listener, open_end(IBV_QPT_RC).context));
    for (uintptr_t each = 0; each < THREADS; each++) OK(pthread_create(&busy[each], NULL, copier, (void *)each));
    for (int each = 0; each < THREADS; each++) OK(pthread_join(busy[each], NULL));
    OK(pthread_cancel(blocked) || pthread_join(blocked, NULL));
    copier(NULL);
}

static struct ibv_pd *spare;

static void clean_up(int number) { _exit(ibv_dealloc_pd(spare) || number != SIGALRM); }

// Many programs free their objects in a handler, or in what its exit() runs. This one is always in a verb.
static void signals(void) {
    struct end end = open_end(IBV_QPT_RC);
    CHECK(spare = ibv_alloc_pd(end.context));
    signal(SIGALRM, clean_up);
    ualarm(20000, 0);
    for (;;) OK(ibv_query_port(end.context, 1, &(struct ibv_port_attr){0}));
}

static void forks(void) {
    struct card self;
    struct end end = looped(&self);
    if (!fork()) {
        CHECK(ibv_destroy_qp(end.qp) == EIO);
        copier(NULL);
        CHECK(ibv_destroy_qp(end.qp) == EINVAL);
        exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    copy(&end, self, 1);
}

// Prints how many QPs it could make, and leaves them, and a child that lasts until standard input ends.
static void greed(void) {
    struct end end = open_end(IBV_QPT_RC);
    struct ibv_qp_init_attr init = {.send_cq = end.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC};
    int count = 1;
    while (ibv_create_qp(end.pd, &init)) count++;
    CHECK(errno == ENOMEM);
    if (fork()) return;
    printf("%d\n", count);  // Until it has run, a child does hold its parent's connection.
    readable(0, -1);
}

// The test kills the simulator once this has said that it is ready.
static void orphan(void) {
    struct end end = open_end(IBV_QPT_RC);
    puts("ready");
    int count;
    while (!(count = ibv_poll_cq(end.cq, 1, &(struct ibv_wc){0}))) {}
    CHECK(count < 0);
    CHECK(ibv_get_cq_event(end.channel, &(struct ibv_cq *){0}, &(void *){0}) == -1 && errno == EIO);
    CHECK(ibv_get_async_event(end.context, &(struct ibv_async_event){0}) == -1 && errno == EIO);
    REFUSED(ibv_alloc_pd(end.context), EIO);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
#define SCENE(name) {#name, name}
    static const struct scene scenes[] = {
        SCENE(unsupported), SCENE(misuse),  SCENE(queries), SCENE(memory), SCENE(notifications), SCENE(alarms),
        SCENE(unanswered),  SCENE(bereft),  SCENE(threads), SCENE(forks),  SCENE(greed),         SCENE(orphan),
        SCENE(multicast),   SCENE(signals), {0}};
    return play(scenes, arguments[1]);
}
